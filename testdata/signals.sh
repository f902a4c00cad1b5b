# Signals reach the whole tree of each rank, on the two slots of the hosts in $1. Further arguments are options.
options=(-host "$@")
launch() {
	rm -f up.* got.* saved.* log.*
	set -m # job control keeps SIGINT from being ignored
	gompiexec "${options[@]}" "$@" >out 2>err &
	job=$!
	set +m
	await started up 2
}
# An application that counts its signals, and needs a while to save its work.
cat >app <<'END'
trap 'echo USR1 >>got.$PMI_RANK' USR1
trap 'echo TERM >>got.$PMI_RANK; ending=1' TERM
echo $$ >.up$PMI_RANK; mv .up$PMI_RANK up.$PMI_RANK
until [[ $ending ]]; do sleep 0.05; done 2>/dev/null
sleep 1; echo saved; touch saved.$PMI_RANK
END
saves() { kill -"$1" $job; exits $((128 + $(kill -l "$1"))) within 15 wait $job; started saved 2; }

# The grace lasts beyond the wrapper, and its filters carry the last words.
launch bash -c 'bash app >log.$PMI_RANK 2>&1; true'
saves TERM; same "$(cat got.* log.* | xargs)" "TERM TERM saved saved"
launch bash -c 'bash app | tee log.$PMI_RANK | sort; true'
saves TERM; same "$(cat got.* log.* out | xargs)" "TERM TERM saved saved saved saved"
launch bash -c 'trap : USR1; exec > >(gzip >log.$PMI_RANK); setsid bash app & until wait; do :; done'
kill -USR1 $job; await started got 2
saves TERM; same "$(cat got.* | xargs) $(zcat log.* | xargs)" "USR1 TERM USR1 TERM saved saved"
# A program that reads a pipe gets its signal all the same.
launch bash -c 'yes | bash app; true'
saves TERM; same "$(cat got.* | xargs)" "TERM TERM"
# What is started with & ignores Ctrl-C, and gets TERM in its place.
launch bash -c 'sleep 1000 & bash app & wait'
saves INT
launch --grace 0.3 bash -c 'bash app; true'
kill $job; exits 143 wait $job; has 'still at work: .*bash .* of rank 1' err

# Other process groups and sessions stop and go on too.
for wrapper in 'timeout 50' 'setsid --wait'; do
	launch bash -c "$wrapper bash app; true"
	kill -TSTP $job; await stopped $job $(cat up.*)
	kill -CONT $job; await running $job $(cat up.*)
	saves TERM
done

# A CONT right after a TSTP always wins.
launch rank touch up await go
for i in {1..60}; do
	kill -TSTP $job
	((i % 2)) || sleep 0.00$((i % 7))
	kill -CONT $job
	sleep 0.06
	await running $job $(cat up.*)
done
touch go; wait $job
