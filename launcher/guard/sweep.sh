# shellcheck shell=sh
# Runs gompiexec with the option $1, to sweep the job with $mark. The program is held open as
# descriptor 3, so its file may have been replaced.
option=$1

is_marked() {
	while read -r line; do
		case $line in
		*" $mark "*) return 0 ;;
		"Max file locks"*unlimited*unlimited*) return 1 ;;
		esac
	done <"$1/limits"
	return 1
}

read_stat() {
	read -r line <"$1/stat"
	set -- ${line##*) }
	state=$1 session=$4
}

# Ranks that are at "ulimit -u" leave no room for a process or a thread, so this uses only builtins.
# It stops the job's processes first, or they would take the room of each that dies.
make_room() {
	read_stat /proc/$$
	own=$session
	for _ in 1 2 3 4 5 6 7 8; do
		ours= others= running= count=0
		for process in /proc/[0-9]*; do
			is_marked "$process" || continue
			read_stat "$process"
			pid=${process#/proc/}
			case $state in
			Z) continue ;;
			T) ;;
			*) kill -s STOP "$pid" && running=yes ;;
			esac
			if [ "$session" = "$own" ]; then
				ours="$ours $pid" count=$((count + 1))
			else
				others="$others $pid"
			fi
		done
		[ "$running" ] || break
	done
	# Those in other sessions may be shared services, which the sweep can tell if it has room.
	[ $count -ge 8 ] && others=
	kill -s KILL $ours $others
} 2>/dev/null

# A shell that cannot fork exits.
trap 'make_room; exec /proc/self/fd/3 "$option" "$mark"' EXIT
{ /proc/self/fd/3 "$option" "$mark" && trap - EXIT; } 2>/dev/null
