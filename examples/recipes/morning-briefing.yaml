# A short briefing from pages you choose, each weekday morning. Needs a model.
key: morning-briefing
title: Morning briefing
cron: 30 7 * * MON-FRI
prompt: |
  Read https://example.com/weather and https://example.com/news.
  Give me today's weather in one line, then the three stories that matter most, each with its link.
input:
  _runtime: {allowed_tools: [fetch_url, report_failure]}
notify: {on: always}
policy:
  max_lateness: 3h  # if the server was off all morning, skip it
  timeout: 10m
  daily_tokens: 100000
