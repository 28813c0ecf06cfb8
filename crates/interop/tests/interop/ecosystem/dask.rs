//! Dask, through dask-yarn and skein.

use triply_interop::cluster;
use triply_interop::ecosystem::{Site, Software, installed};

use crate::job::wait_for_success;

#[test]
#[ignore = "scripts/test ecosystem"]
fn a_packed_environment_computes_as_it_grows_and_shrinks() {
    let site = Site::start(Software::older("hadoop-3.3"), cluster().replicas(1));
    site.bring("scaling.py");
    let printed = site.run(&format!(
        "source {}/bin/activate
         venv-pack --quiet --compress-level 1 --output environment.tar.gz
         python scaling.py",
        installed("dask").display()
    ));
    let expected = [1, 2, 1].map(|count| format!("sum 500500, in containers: {count}"));
    assert_eq!(Vec::from_iter(printed.lines()), expected);
    wait_for_success(&site.cluster, 1);
}
