# Runs the file named by the first argument, with these functions. Any failure ends it.
set -Eeuo pipefail
trap 'echo "FAILED at ${BASH_SOURCE##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
trap '(($? == 0)) || tail err 2>/dev/null || true; jobs -p | xargs -r kill -KILL 2>/dev/null || true' EXIT

# await COMMAND... repeats a command until it succeeds.
await() {
	local end=$((SECONDS + 30))
	until "$@" 2>/dev/null; do
		((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; return 1; }
		sleep 0.02
	done
}

same() { [[ $1 == "$2" ]] || { printf 'got:\n%s\nwanted:\n%s\n' "$1" "$2" >&2; return 1; }; }

not() { if "$@"; then echo "should have failed: $*" >&2; return 1; fi; }

# exits STATUS COMMAND...
exits() {
	local status=0
	"${@:2}" || status=$?
	same "status $status" "status $1"
}

has() { grep -Eq -- "$1" "$2" || { echo "no /$1/ in $2:" && cat "$2"; return 1; } >&2; }

# within SECONDS COMMAND... has a limit far above the command's time, and far below a wrong one's.
within() {
	local began=$SECONDS status=0
	"${@:2}" || status=$?
	((SECONDS - began <= $1)) || { echo "it took $((SECONDS - began)) s: ${*:2}" >&2; return 99; }
	return $status
}

# near VALUE WANTED PERCENT
near() { awk -v a="$1" -v b="$2" -v p="$3" 'BEGIN { exit !(a >= b * (1 - p / 100) && a <= b * (1 + p / 100)) }' || same "$1" "about $2"; }

# Ranks note their pids with "rank touch NAME". All hosts share one table of processes.
started() { (($(compgen -G "$1.*" | wc -l) >= $2)); }
state() { ps -o state= -p "$1" || true; }
gone() { local pid; for pid; do [[ $(state "$pid") != [A-Y] ]] || return; done; }
stopped() { local pid; for pid; do [[ $(state "$pid") == T ]] || return; done; }
running() { local pid; for pid; do [[ $(state "$pid") == [RSD] ]] || return; done; }
parent() { ps -o ppid= -p "$1" | tr -d ' '; }
peak_kib() { awk '/^VmHWM/ { print $2 }' "/proc/$1/status"; }
json() { python3 -c "import json, sys; d = json.load(sys.stdin); print($1)"; }

# A real terminal.
terminal() { tmux -S "$WORK/tmux" "$@"; }
open_terminal() {
	terminal -f /dev/null new-session -d -x 120 -y 40 "env PS1='prompt> ' PATH='$PATH' LANG=C.UTF-8 bash --norc"
	trap '(($? == 0)) || cat screen; terminal kill-server' EXIT
	await shows 'prompt>'
}
enter() { terminal send-keys "$1" Enter; }
shows() { terminal capture-pane -p -J >screen && grep -Eq -- "$1" screen; }

# capture DIR PACKAGES CORES THREADS makes a sysfs tree with a NUMA node in each package.
capture() {
	local cpu core thread package dir mask cores=$(($2 * $3)) of_package of_core
	mkdir -p "$1/sys/devices/system/cpu"
	echo "0-$((cores * $4 - 1))" >"$1/sys/devices/system/cpu/online"
	for ((cpu = 0; cpu < cores * $4; cpu++)); do
		core=$((cpu % cores)) package=$((core / $3)) of_package=0 of_core=0 dir=$1/sys/devices/system/cpu/cpu$cpu/topology
		for ((thread = 0; thread < $4; thread++)); do
			of_core=$((of_core | 1 << (core + thread * cores)))
			of_package=$((of_package | ((1 << $3) - 1) << (package * $3 + thread * cores)))
		done
		mkdir -p "$dir" "$1/sys/devices/system/node/node$package"
		printf '%x\n' $of_core >"$dir/thread_siblings"
		printf '%x\n' $of_package | tee "$dir/core_siblings" >"$1/sys/devices/system/node/node$package/cpumap"
	done
}

# device DIR ADDRESS CLASS VENDOR NODE [CLASS_DIR/NAME]
device() {
	local dir=$1/sys/bus/pci/devices/$2
	mkdir -p "$dir"
	echo "$3" >"$dir/class"; echo "$4" >"$dir/vendor"; echo "$5" >"$dir/numa_node"
	if [[ ${6:-} ]]; then
		mkdir -p "$1/sys/class/$6"
		ln -s "../../../bus/pci/devices/$2" "$1/sys/class/$6/device"
	fi
}

file=$1
shift
[[ $file == /* ]] || file=./$file
source "$file"
