"""Per-instruction traces as Arrow: schema, writer and reader."""
