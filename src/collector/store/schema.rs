//! The tables of `inventory.db`, as the steps from each format to the next.

pub const MIGRATIONS: &[&str] = &[FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5];

const FORMAT_1: &str = "
CREATE TABLE nodes (
    key TEXT PRIMARY KEY, digest TEXT NOT NULL, last_seen INTEGER NOT NULL, stale INTEGER NOT NULL,
    watch TEXT NOT NULL, reported TEXT NOT NULL, ledger TEXT NOT NULL DEFAULT '{}'
) STRICT;
CREATE TABLE makes (hash TEXT PRIMARY KEY, hardware TEXT NOT NULL) STRICT;
CREATE TABLE machines (
    key TEXT NOT NULL, place INTEGER NOT NULL, make TEXT NOT NULL, marks TEXT NOT NULL, PRIMARY KEY (key, place)
) STRICT;
CREATE INDEX machines_by_make ON machines (make);
CREATE TRIGGER make_replaced AFTER UPDATE ON machines BEGIN
    DELETE FROM makes WHERE hash = old.make AND NOT EXISTS (SELECT 1 FROM machines WHERE make = old.make);
END;
CREATE TRIGGER make_dropped AFTER DELETE ON machines BEGIN
    DELETE FROM makes WHERE hash = old.make AND NOT EXISTS (SELECT 1 FROM machines WHERE make = old.make);
END;
CREATE TABLE history (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, node TEXT, time INTEGER NOT NULL, event TEXT NOT NULL,
    logged INTEGER NOT NULL
) STRICT;
CREATE INDEX history_by_key ON history (key, id);
CREATE INDEX history_to_log ON history (id) WHERE NOT logged;
";

/// Gives the fence lane its own record, and turns the ledger's flags and its sentence into states. A value that is
/// damaged stays so.
const FORMAT_2: &str = "
ALTER TABLE nodes ADD COLUMN fencing TEXT NOT NULL DEFAULT '{}';
ALTER TABLE nodes ADD COLUMN watched INTEGER NOT NULL DEFAULT 1;
CREATE INDEX nodes_watched ON nodes (key) WHERE watched;
UPDATE nodes SET ledger = '{}' WHERE NOT json_valid(ledger);
UPDATE nodes SET watch = json_set(watch, '$.service', CASE
    WHEN watch ->> 'retired' THEN 'retired' WHEN ledger ->> '$.approval.cause' = 'returned' THEN 'recalled'
    ELSE 'active' END) WHERE json_valid(watch);
UPDATE nodes SET fencing = json_object(
    'revision', coalesce(ledger ->> 'revision', 0), 'shown', ledger ->> 'fence', 'brake', ledger ->> 'brake',
    'closure', CASE WHEN ledger ->> 'standing' = 'braked' THEN 'braked' WHEN ledger ->> 'fence' IS NULL THEN 'open'
        WHEN ledger ->> 'status' LIKE 'keeps our earlier fence%' THEN 'kept' ELSE 'closed' END,
    'own', iif(ledger ->> 'fence' != 'fault' OR ledger ->> 'own_fault_fence', ledger ->> 'fence', NULL),
    'latch', iif(ledger ->> 'releasing', 'released', ledger ->> 'latch'),
    'slot', iif(ledger ->> 'fence' = 'change', iif(ledger ->> '$.approval.cause' = 'applied', 'approved', 'hardware'), NULL)
) WHERE coalesce(ledger ->> 'fence', ledger ->> 'brake', ledger ->> 'latch') IS NOT NULL OR ledger ->> 'releasing';
UPDATE nodes SET ledger = json_set(ledger,
    '$.tenure', CASE WHEN ledger ->> 'out' THEN 'removed' WHEN ledger ->> 'described' THEN 'described' ELSE 'new' END,
    '$.request', json(iif(ledger ->> 'fence' = 'change', json_object('close', fencing ->> 'slot'), 'null')),
    '$.progress', json(CASE
        WHEN status LIKE 'cannot be written: %' THEN json_object('refused', substr(status, 20))
        WHEN status LIKE 'the scheduler''s own configuration is wrong: %' THEN json_object('mistaken', substr(status, 45))
        WHEN status LIKE 'written, but not in effect yet: %' THEN json_object('unfinished', substr(status, 33))
        WHEN standing = 'duplicate' THEN json_object('known-as', substr(status, 39, instr(status, ',') - 39))
        WHEN ledger ->> 'failure' IS NOT NULL THEN json_object('failed', ledger ->> '$.failure.cause')
        ELSE json_quote(CASE
            WHEN standing IN ('listed', 'held', 'never-healthy') THEN standing
            WHEN standing IS NULL OR standing = 'reported' THEN 'unseen'
            WHEN json_array_length(ledger, '$.changes') = 0 THEN 'in-sync'
            WHEN status LIKE '%audit mode writes nothing%' THEN 'audited'
            WHEN status LIKE '%(rolling_nodes)' THEN 'queued'
            WHEN standing = 'changing' THEN 'draining' ELSE 'unapproved' END)
        END))
FROM (SELECT key AS name, ledger ->> 'status' AS status, ledger ->> 'standing' AS standing FROM nodes) WHERE key = name;
";

/// For the orders that belong to no node's record.
const FORMAT_3: &str = "
CREATE TABLE renames (key TEXT PRIMARY KEY, old TEXT NOT NULL) STRICT;
CREATE TABLE departure (is_complete INTEGER NOT NULL) STRICT;
";

/// For outages and notifications. A fault that is there at the conversion gets its outage with the node's next report.
const FORMAT_4: &str = "
CREATE TABLE silences (key TEXT PRIMARY KEY) STRICT;
CREATE TABLE outages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL, is_fault INTEGER NOT NULL, is_open INTEGER NOT NULL,
    awaits_jobs INTEGER NOT NULL, outage TEXT NOT NULL
) STRICT;
CREATE INDEX outages_by_key ON outages (key, is_open);
CREATE INDEX outages_awaiting_jobs ON outages (id) WHERE awaits_jobs;
CREATE INDEX outages_to_trim ON outages (id) WHERE NOT is_fault AND NOT is_open;
CREATE TABLE notices (id INTEGER PRIMARY KEY AUTOINCREMENT, notice TEXT NOT NULL) STRICT;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, time INTEGER NOT NULL, failure TEXT, body TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_channel ON messages (channel, id);
";

/// One row each: the last dump of the fabric that was taken and why a later one was not; the cluster-wide write under way.
const FORMAT_5: &str = "
CREATE TABLE fabric (
    key TEXT PRIMARY KEY DEFAULT 'fabric', serial INTEGER NOT NULL DEFAULT 1, tried INTEGER NOT NULL, failure TEXT,
    taken INTEGER, tree TEXT, findings TEXT, details TEXT
) STRICT;
CREATE TABLE cluster_write (key TEXT PRIMARY KEY DEFAULT 'cluster', plan TEXT NOT NULL) STRICT;
";
