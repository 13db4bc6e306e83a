-- A history database of version 1, which every later release must open. Never regenerate it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cases (id TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL);
INSERT INTO "cases" VALUES('a1',10.0,'{"key": ["xid", "GPU-0", "62"], "finding": {"id": "a1", "rule": "xid", "severity": "critical", "blame": "device", "summary": "GPU 0 raised Xid 62.", "action": "Reset it.", "opened_at": 10.0, "evidence": {"xid": 62}, "workload": null, "workload_id": null, "rank": null, "device": "GPU-0", "caused_by": null, "closed_at": null, "acknowledged": false, "drill": false}, "seen_at": 10.0, "lasts_until": Infinity}');
CREATE TABLE events (id TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL);
INSERT INTO "events" VALUES('s',1.0,'{"id": "s", "time": 1.0, "kind": "start", "summary": "job started", "workload": "job", "workload_id": "w", "device": null, "finding": null, "drill": false}');
CREATE TABLE findings (id TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL);
INSERT INTO "findings" VALUES('b2',12.0,'{"id": "b2", "rule": "workload_crashed", "severity": "critical", "blame": "device", "summary": "job crashed.", "action": "Restart it.", "opened_at": 11.0, "evidence": {"steps": 3}, "workload": "job", "workload_id": "w", "rank": 0, "device": "GPU-0", "caused_by": "a1", "closed_at": 12.0, "acknowledged": true, "drill": false}');
CREATE TABLE probes (id TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL);
INSERT INTO "probes" VALUES('GPU-0 gemm_bf16 13.0',13.0,'{"device": "GPU-0", "probe": "gemm_bf16", "verdict": "fail", "finished_at": 13.0, "reason": "wrong", "drill": false, "seed": 5, "seconds": 0.1, "mismatch": {"element": [1, 2], "expected_bits": "0x00", "actual_bits": "0x01"}, "flops_per_second": null, "bytes_per_second": null}');
CREATE TABLE workloads (id TEXT PRIMARY KEY, time REAL NOT NULL, body TEXT NOT NULL);
INSERT INTO "workloads" VALUES('w',11.0,'{"id": "w", "name": "job", "uid": 1000, "user": "1000", "slurm_job": null, "pod": null, "state": "crashed", "started_at": 1.0, "ended_at": 11.0, "ranks": [{"number": 0, "processes": [{"pid": 7, "rank": 0, "lead": true, "state": "crashed", "started_at": 1.0, "ended_at": 11.0}], "numbers": [[["Step", "count", "counter", [], []], 3.0], [["T", "t", "timer", [["k", "v"]], [1.0]], [1.0, 0.0, 0.5]]], "texts": [[["Step", "phase", "text", [], []], "forward"]]}]}');
CREATE INDEX findings_time ON findings (time);
CREATE INDEX events_time ON events (time);
CREATE INDEX probes_time ON probes (time);
CREATE INDEX workloads_time ON workloads (time);
COMMIT;
