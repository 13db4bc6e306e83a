"""From snapshots to findings: `tracking` follows them, `rules` judge, and `casebook` keeps."""
