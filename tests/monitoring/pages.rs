//! The fleet page as a browser shows it.

use serde_json::{Value, json};

use crate::{
    FOUR,
    browser::Browser,
    common::{data, host::Host, site::Site},
    faults::{finding, send, wait_for_page},
    showcase,
};

/// The texts and boxes of the picture that stick out of their frame, and the cores that overlap.
const MISFITS: &str = "(() => {
    const box = it => it.getBoundingClientRect();
    const out = [...document.querySelectorAll('.topology text, .topology rect')].filter(it => {
        const [own, frame] = [box(it), box(it.ownerSVGElement.querySelector('rect'))];
        return own.left < frame.left - 1 || own.right > frame.right + 1 || own.bottom > frame.bottom + 1;
    });
    const cores = [...document.querySelectorAll('.core rect')].map(box);
    const meet = (a, b) => a != b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return [...out.map(it => it.outerHTML), ...cores.filter(a => cores.some(b => meet(a, b))).map(it => it.toJSON())];
})()";

#[track_caller]
fn holds(browser: &mut Browser, selector: &str, text: &str) {
    let texts = browser.texts(selector);
    assert!(texts.iter().any(|found| found.contains(text)), "no {text:?} in {selector}: {texts:#?}");
}

pub fn a_person_signs_in_and_finds_what_is_wrong() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    showcase::populate(&site);
    site.configure("[[policy]]\nhosts = 'gpu17'\ncores_per_gpu = 2");
    site.wait_for_log("reloaded");
    let mut browser = Browser::start(&site);
    browser.open("/");
    assert_eq!(browser.texts("#attention .hosts"), ["gpu17", "vis3", "gpu[09-11]"]);
    assert_eq!(browser.texts("#groups .hosts"), ["cpu[01-32]", "gpu[01-24]", "vis[1-6]"]);
    assert_eq!(browser.texts(".states a"), ["2 faulty", "3 odd", "2 held", "55 ok"]);
    holds(&mut browser, ".totals > *", "214 of 216 GPUs healthy");
    assert_eq!(browser.value("getComputedStyle(document.body).margin"), "0px", "the policy lets the style in");

    browser.click("gpu17");
    holds(&mut browser, "#status", "is gone from the PCI bus");
    let cards = browser.texts(".gpu svg");
    assert!(
        cards.len() == 8 && cards[2].contains("Fault: gone") && cards[7].contains("MIG: 2 x 3g.20gb"),
        "{cards:#?}"
    );
    assert!(cards.iter().all(|card| card.contains("2 cores")), "the shares are the collector's: {cards:#?}");
    assert!(cards[2].contains("formerly /dev/nvidia"), "{cards:#?}");
    holds(&mut browser, ".topology > text", "7 x NVIDIA A100, and formerly 1 more GPU");
    assert_eq!([".core", ".switched", ".nic"].map(|part| browser.texts(part).len()), [24, 7, 2]);
    assert_eq!(browser.value(MISFITS), json!([]));
    let history = browser.texts("#history tr");
    assert!(history[0].contains("is gone") && history.last().unwrap().contains("first report"), "{history:#?}");
    browser.click("One of 24 with this hardware");
    assert_eq!(browser.texts(".hostlist"), ["gpu[01-24]"]);

    browser.search("vis[2-3],cpu32");
    assert_eq!(browser.texts(".nodes .tag"), ["held", "ok", "faulty"]);
    browser.search("VIS3");
    holds(&mut browser, ".gpu svg", "Fault: lost to the driver");
    assert_eq!(browser.texts(".direct"), ["A and B: 4", "C and D: 4"]);

    for width in [1180, 390] {
        browser.resize(width);
        for route in ["/", "/attention", "/changes", "/groups", "/warnings", "/nodes?state=ok", "/nodes/gpu17"] {
            browser.open(route);
            assert!(browser.texts("h1").len() == 1 && !browser.scrolls_sideways(), "{route} at {width}");
        }
    }
    assert_eq!((browser.prompts, &browser.complaints[..]), (1, &[][..]));
    let (origin, token) = (&browser.origin, site.read_token());
    assert!(browser.requests.iter().all(|url| url.starts_with(origin) && !url.contains(&token)));
}

pub fn a_row_leads_to_its_nodes_whatever_has_changed() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let with_driver = |node: &str, version: &str| {
        send(&site, node, |report| {
            report["gpus"][0]["driver_version"] = version.into();
            report["findings"] = json!([finding("warning", &format!("of-{version}"))]);
        });
    };
    (1..=10).for_each(|number| with_driver(&format!("n{number}"), if number <= 2 { "535" } else { "550" }));
    let mut browser = Browser::start(&site);
    browser.open("/attention");
    holds(&mut browser, "td", "where 8 siblings");
    with_driver("n11", "550");
    wait_for_page(&site, "/attention", "where 9 siblings");
    browser.click("n[1-2]");
    assert_eq!(browser.texts(".nodes .hosts"), ["n1", "n2"]);

    browser.open("/warnings");
    browser.click("n[1-2]");
    assert_eq!(browser.texts(".remark"), ["of-535 The probe has found of-535."; 2]);
    browser.search("n1");
    assert_eq!(browser.texts(".nodes .hosts"), ["n1", "n10", "n11"]);
}

/// It leaves its screenshots in Cargo's folder for tests.
pub fn a_node_leads_to_its_gpus_and_outages() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    showcase::populate(&site);
    let mut browser = Browser::start(&site);
    browser.open("/");
    browser.click("GPUs");
    assert_eq!((browser.texts("h1"), browser.texts(".list tbody tr").len()), (vec!["216 GPUs CSV".into()], 100));
    browser.click("Last");
    assert_eq!(browser.texts(".list tbody th").last().unwrap(), "vis6");
    browser.open("/nodes/gpu17");
    browser.click("Its GPUs");
    assert_eq!(browser.texts(".list td > span.bad"), ["lost"]);
    browser.click("1");
    assert_eq!(browser.texts(".list tbody th"), ["gpu17"]);
    holds(&mut browser, ".list", "still out");
    browser.open("/outages?since=soon");
    holds(&mut browser, "main", "such as 30d");
    assert_eq!(browser.complaints.len(), 1, "only the 400: {:?}", browser.complaints);
}

pub fn a_phone_in_the_dark_shows_all() {
    const CUT_OFF: &str = "[...document.querySelectorAll('main :is(.lines span, .list td)')]
        .filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.textContent)";
    /// The picture's texts that are as dark or as light as what is behind them.
    const UNREADABLE: &str = "(() => {
        const light = it => getComputedStyle(it).fill.match(/\\d+/g).reduce((sum, part) => sum + +part, 0) / 3;
        const boxes = [...document.querySelectorAll('.topology :is(rect, circle)')];
        return [...document.querySelectorAll('.topology :is(text, tspan)')].filter(text => {
            const own = text.getBoundingClientRect(), [x, y] = [own.x + own.width / 2, own.y + own.height / 2];
            const holds = it => it.left < x && x < it.right && it.top < y && y < it.bottom;
            return Math.abs(light(text) - light(boxes.findLast(it => holds(it.getBoundingClientRect())))) < 100;
        }).map(it => it.outerHTML);
    })()";
    let host = Host::local();
    let site = Site::init(&host, "").started();
    showcase::populate(&site);
    let mut browser = Browser::start(&site);
    browser.call(
        "Emulation.setEmulatedMedia",
        json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] }),
    );
    let pages = [
        (390, "/", "fleet"),
        (390, "/nodes?q=vis", "list"),
        (390, "/nodes/gpu17", "node"),
        (390, "/gpus?hosts=gpu17", "gpus"),
        (390, "/outages", "outages"),
        (1180, "/gpus?hosts=gpu[16-17]", "wide-gpus"),
        (1180, "/outages", "wide-outages"),
        (1180, "/nodes/gpu17", "wide"),
    ];
    for (width, route, name) in pages {
        browser.resize(width);
        browser.open(route);
        std::fs::write(format!("{}/dark-{name}.png", env!("CARGO_TARGET_TMPDIR")), browser.screenshot("main")).unwrap();
        assert_eq!([browser.value(CUT_OFF), browser.value(UNREADABLE)], [json!([]), json!([])], "{route}");
    }
    let fill = browser.value("getComputedStyle(document.querySelector('.topology rect')).fill");
    assert_eq!(fill, browser.value("getComputedStyle(document.querySelector('.card')).backgroundColor"));
}

pub fn hostile_text_stays_text() {
    const HOSTILE: &str = "\"'></title></text></svg><img src=x class=planted><script class=planted>1</script>`<b>`";
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let long = format!("{HOSTILE}{}", "W".repeat(600));
    let mut report = site.report("n1", FOUR);
    let gpu = &mut report["gpus"][0];
    for key in ["model", "uuid", "driver_version", "nearest_nic"] {
        gpu[key] = long.as_str().into();
    }
    gpu["mig"] = json!([{ "profile": long, "gpu_instance": 1, "compute_instance": 0 }]);
    report["cpu_model"] = long.as_str().into();
    report["nics"] = json!([{ "pci": "0000:01:00.0", "name": long, "model": long, "kind": "x", "local_cpus": "0" }]);
    let finding = |severity| json!({ "code": long, "severity": severity, "message": long });
    report["findings"] = json!([finding("warning"), finding("fault")]);
    assert_eq!(site.send(&report).0, 200);

    let mut browser = Browser::start(&site);
    let check = |browser: &mut Browser| {
        holds(browser, "main", "<img src=x class=planted>");
        assert!(browser.texts(".planted, script, main code b").is_empty() && !browser.scrolls_sideways());
    };
    for route in ["/", "/attention", "/groups", "/warnings", "/nodes", "/nodes/n1", "/gpus", "/outages"] {
        browser.open(route);
        check(&mut browser);
    }
    assert_eq!(browser.complaints, [""; 0]);
    browser.search(HOSTILE);
    check(&mut browser);
    assert_eq!(browser.value("document.forms[0].q.value"), HOSTILE);
    browser.open("/nodes/%3Cimg src=x class=planted%3E");
    check(&mut browser);
    assert!(!site.get("/metrics").1.contains("planted"));
}

pub fn a_node_with_384_threads_is_legible() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let mut browser = Browser::start(&site);
    // With and without a second thread in each core, and in sockets of every size.
    for (node, sockets, numas, threads) in [("n1", 2, 8, 2), ("n2", 2, 2, 1), ("n3", 24, 24, 2)] {
        let (mut report, count) = (site.report(node, FOUR), 384 / threads);
        let core = |core: usize| {
            let cpus = format!("{}-{}", core * threads, (core + 1) * threads - 1);
            json!({ "cpus": cpus, "package": core * sockets / count, "numa": core * numas / count })
        };
        (report["cores"], report["numa_nodes"]) = ((0..count).map(core).collect::<Value>(), json!([]));
        for (place, gpu) in report["gpus"].as_array_mut().unwrap().iter_mut().enumerate() {
            let (first, size) = (place / 2 * 192, 384 / sockets);
            gpu["local_cpus"] = format!("{first}-{}", first + size - 1).into();
        }
        assert_eq!(site.send(&report).0, 200);
        let route = format!("/nodes/{node}");
        crate::common::wait_until("the node is listed", || site.get(&route).0 == 200);
        browser.open(&route);
        assert_eq!((browser.texts(".core").len(), browser.value(MISFITS)), (count, json!([])));
        let size = |selector| format!("document.querySelector('{selector}').getBoundingClientRect().height");
        assert_eq!(browser.value(&format!("{} > 24 && {} < 1200", size(".core rect"), size(".topology"))), true);
        assert!(!browser.scrolls_sideways());
    }
}

pub fn the_probe_draws_one_machine_as_svg() {
    let host = Host::local();
    let text = host.ok(&format!("hwmuster --probe --format svg --cores-per-gpu 1 --topology {}", data(FOUR)));
    let picture = roxmltree::Document::parse(&text).unwrap();
    assert!(picture.root_element().has_tag_name(("http://www.w3.org/2000/svg", "svg")));
    assert_eq!([r#"class="core""#, r#"class="gpu""#, ">A<"].map(|part| text.matches(part).count()), [16, 4, 2]);
    Site::init(&host, "").admin("nodes --format svg").exits(1).says("a picture shows one node");
}
