//! An application that uses Spark's shuffle service.

use std::path::PathBuf;

use triply_text::xml::Configuration;

use crate::{Api, Cluster, RawMaster};

pub struct SparkApplication {
    pub master: RawMaster,
    /// Where its executors would keep their blocks.
    pub folder: PathBuf,
}

impl Cluster {
    /// As Spark finds it.
    pub fn spark_shuffle_port(&self) -> u16 {
        let site = Configuration::read(&self.hadoop_conf().join("yarn-site.xml")).unwrap();
        site.get("spark.shuffle.service.port").unwrap().unwrap().value.parse().unwrap()
    }
}

impl SparkApplication {
    /// Runs one container, which gives its node the secret. That is empty without authentication.
    #[track_caller]
    pub fn start(api: Api, secret: &str) -> Self {
        let mut master = RawMaster::new(api);
        let mut launch = RawMaster::script("echo $LOCAL_DIRS");
        launch.service_data.insert("spark_shuffle".into(), secret.to_owned().into());
        let grant = master.grant(128);
        master.start(&grant, launch).unwrap();
        let folder = master.output(&grant).trim_end().into();
        Self { master, folder }
    }

    pub fn id(&self) -> String {
        self.master.application.to_string()
    }
}
