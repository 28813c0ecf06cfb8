//! What the console shows of a replica that is frozen or cut off.

use serde_json::json;
use triply_testkit::wait_until;

use super::browser::Browser;

#[test]
#[ignore = "scripts/test web"]
fn the_console_never_shows_old_data_as_current() {
    let cluster = crate::cluster().nodes(0).start();
    let (api, leader) = (cluster.api(), cluster.leader());
    let id = api.submit(None).to_string();
    let browser = Browser::start(&cluster, &leader);
    let is_current = || {
        browser.shows("Can lose 1 replica")
            && browser.eval("document.querySelector('#alarm').hidden") == true
    };
    let all_is_greyed = || {
        let current = "document.querySelectorAll('main :is(table, .figure):not(.stale *)').length";
        browser.eval(current) == 0 && !browser.shows("Can lose")
    };
    browser.sign_in(&cluster);
    browser.wait_for(&id);
    wait_until("the page to be current", is_current);

    // A selection and the focus outlast an update, and do not hold it up.
    browser.eval(
        "(window.link = document.querySelector('a[href*=application_]'), link.focus(), \
         getSelection().selectAllChildren(link.nextSibling))",
    );
    let newer = api.submit(None).to_string();
    cluster.run(&["app", "kill", &id]).ok();
    browser.wait_for(&newer);
    wait_until("its row to change", || {
        browser.eval("link.closest('tr').innerText.includes('killed')") == true
    });
    let kept = browser.eval("[getSelection().toString().trim(), document.activeElement === link]");
    assert_eq!(kept, json!([id, true]));

    cluster.freeze(&leader);
    wait_until("a frozen replica's page to be greyed", all_is_greyed);
    assert!(browser.shows("may be out of date") && browser.shows("Open on rm"));
    browser.photograph("frozen");
    cluster.thaw(&leader);
    wait_until("the page to recover", is_current);

    // A tab that wakes has no answer yet, so it must be greyed by the event itself.
    cluster.freeze(&leader);
    let greyed_on_waking = browser.eval(
        "(window.realNow = Date.now, Date.now = () => realNow() + 3600e3, \
         document.dispatchEvent(new Event('visibilitychange')), Date.now = realNow, \
         document.querySelector('table').closest('.stale') !== null)",
    );
    assert_eq!(greyed_on_waking, true);
    cluster.thaw(&leader);
    wait_until("the page to recover again", is_current);

    for other in cluster.replicas().iter().filter(|replica| replica.id != leader) {
        cluster.freeze(&other.id);
    }
    browser.wait_for("has no leader");
    browser.wait_for("No quorum");
    let applications = "document.querySelector('a[href*=application_]').closest('.stale') !== null";
    wait_until("a cut-off replica's list to be greyed", || browser.eval(applications) == true);
    browser.photograph("cut-off");
}
