# Reads each new GitHub issue, and notifies you only of the urgent ones. Needs a model.
# Put what `nightdesk webhook "Issue triage"` prints under the repository's Settings > Webhooks, for Issues.
key: issue-triage
title: Issue triage
trigger: webhook
signature: github
prompt: |
  If the event below is a newly opened issue, call it a bug, a question or a request, and sum it up in a sentence.
  If it reports data loss, a security hole or an outage, notify me, with its link.
  For any other event, answer "Ignored".
input:
  _runtime: {allowed_tools: [notify_user, report_failure]}  # anyone can write an issue
policy:
  timeout: 5m
  daily_tokens: 200000
