# Reads a status page hourly, and tells you only when what you depend on has changed. Needs a model.
key: service-status
title: Service status
cron: "@hourly"
prompt: |
  Read https://example.com/status. I depend on the API and on the European region, and on nothing else.
  Answer "All is well", or one line for each incident that affects me. Leave out times.
input:
  _runtime: {allowed_tools: [fetch_url, report_failure]}
notify: {on: change}
policy:
  timeout: 5m
  daily_tokens: 300000
  pause_after_failures: 6
