# Sourced through BASH_ENV before a command. It reports, one event per line on NIGHTDESK_EVENT_FD, what an exit status
# of 0 would hide. shell_verdict.py reads the events. Nothing here is exported, so scripts run unmodified.
__event_fd=$NIGHTDESK_EVENT_FD
__is_sandboxed=${NIGHTDESK_SANDBOXED:-}
unset BASH_ENV NIGHTDESK_EVENT_FD NIGHTDESK_SANDBOXED

__report_event() { { printf '%s\n' "$*" >&"$__event_fd"; } 2>/dev/null || true; }

__check_background_jobs() {
    [[ ${!:-} ]] || return 0
    local attempt
    # A job that has just been sent a signal needs a moment to exit.
    for attempt in {1..20}; do
        [[ $(jobs -rp) ]] || return 0
        sleep 0.1
    done
    __report_event background-job
}
trap '{ __report_event pipeline "${PIPESTATUS[*]}"; __check_background_jobs; } 2>/dev/null' EXIT

[[ $__is_sandboxed ]] || return 0

# Once the command has started a background job ($! is set), it may be inspecting or connecting to that job.
__run_host_query() {
    [[ ${!:-} || " $* " =~ \ (-p|--pid|$$)\  ]] || __report_event host-query "$1"
    command "$@"
}

# Takes a pattern of the exit statuses that mean "no connection", and a command.
__run_network_client() {
    local status=0
    command "${@:2}" || status=$?
    [[ ${!:-} || $status != $1 ]] || __report_event no-connection "$2"
    return "$status"
}

__run_df() {
    local argument paths=() options=()
    for argument in "${@:2}"; do
        [[ -e $argument ]] && paths+=("$argument")
    done
    if ((${#paths[@]} == 0)); then
        __report_event filesystem-list
        paths=(/) options=(-x tmpfs -x devtmpfs)
    fi
    for argument in "${paths[@]}"; do
        __report_event filesystem "$(stat -L -c %d -- "$argument") $(realpath -- "$argument")"
    done
    command df "${options[@]}" "${@:2}"
}

# Takes a handler and programs. A program that is not installed stays undefined, so `command -v` is still right.
__wrap_programs() {
    local program
    for program in "${@:2}"; do
        type -P "$program" >/dev/null && eval "function $program { $1 $program \"\$@\"; }"
    done
}
__wrap_programs __run_host_query ps top pgrep pidof pstree pkill killall lsof who w users last journalctl \
    systemctl ss netstat ip ifconfig mount findmnt apt apt-get
__wrap_programs '__run_network_client "[67]"' curl
__wrap_programs '__run_network_client 4' wget
__wrap_programs __run_df df
true
