#!/bin/sh
# Prepares Temporal for compose.yaml. Both steps are safe to repeat.
set -eu

prepare() {
    tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u nightdesk --db $1"
    $tool create
    $tool setup-schema -v 0.0
    $tool update-schema -d "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

case "$1" in
schema)
    prepare temporal temporal
    prepare temporal_visibility visibility
    ;;
namespace)
    for _ in $(seq 60); do
        temporal operator namespace describe --namespace nightdesk >/dev/null 2>&1 && exit
        temporal operator namespace create --namespace nightdesk --retention 24h && exit
        sleep 1
    done
    exit 1
    ;;
esac
