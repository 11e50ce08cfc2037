"""The core of Nightdesk: rules, tables and queries, with no knowledge of Temporal or HTTP."""
