//! OAR 3 is not packaged, so this is OAR 2's database with the marks of OAR 3.

use super::{EIGHT, Oar};
use crate::common::site::Site;

pub fn its_schema_is_recognised_and_gets_no_perl_rule(release: &str) {
    let oar = Oar::start(release);
    oar.sql("UPDATE schema SET version = '3.0.0'; DELETE FROM admission_rules");
    oar.host.ok("mkdir /etc/oar/admission_rules.d; echo ADMISSION_RULES_IN_FILES=yes >>/etc/oar/oar.conf");
    oar.host.write("/etc/oar/admission_rules.d/OFF_03_drain.py", "condition = \"drain='NO'\"\n");
    let site = Site::init(&oar.host, "--scheduler oar");
    site.admin(&format!("import --node n1 {EIGHT}")).says("n1: written to OAR");
    assert_eq!(oar.sql("SELECT count(*) FROM resources; SELECT count(*) FROM admission_rules"), "24\n0");
    let plan = site.admin("plan").exits(3).says("no fence holds").says("Add host,cpu,core,gpu to it");
    plan.says("hwmuster installs no admission rule there");

    // The rule is the manual's.
    let manual = include_str!("../../../../docs/oar-versions.md");
    let rule = manual.split("```").find_map(|block| block.strip_prefix("python\n")).unwrap();
    oar.host.write("/etc/oar/admission_rules.d/90_gpu.py", rule);
    oar.host
        .ok("cd /etc/oar; mv admission_rules.d/{OFF_,}03_drain.py; echo HIERARCHY_LABELS=host,cpu,core,gpu >>oar.conf");
    site.admin("plan").exits(0);

    oar.sql("UPDATE schema SET version = '4.0.0'");
    site.admin("plan").exits(1).says("schema version \"4.0.0\"");
}
