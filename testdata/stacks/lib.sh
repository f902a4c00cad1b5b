# For tests of stacks. It is read by a script that has the functions of ../lib.sh.
sources=${BASH_SOURCE%/*}

# calls prints the tree on its stdin in one line, without hosts, pids and the lines of the drawing.
calls() { sed -n '/^ranks\? [0-9]/,$p' | sed -E 's/^[ │├└─]+//; s/ on [^ ]+, pid [0-9]+//; s/ +<--.*/ !/' | tr '\n' '|' | sed 's/|$//'; }

# at FILE WORD is the place of the line that has the word.
at() { echo "at $1:$(grep -n -m 1 -F -- "$2" "$sources/$1" | cut -d: -f1)"; }

# hang N ARGS... starts a job, and waits until N of its ranks have said "up".
hang() {
	gompiexec --timeout 100 "${@:2}" >up 2>&1 & job=$!
	await eval "((\$(grep -c '^up' up) >= $1))"
}
unhang() { kill $job; exits 143 wait $job; rm up; }

# looks WANTED [OPTION...] waits until the job's tree is that.
looks() {
	look_once() { gompiexec --stat $job --stacks "${@:2}" >tree && [[ $(calls <tree) == $1 ]]; }
	await look_once "$@" || same "$(calls <tree)" "$1"
}
