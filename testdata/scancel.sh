# Each rank gets a signal once, whichever processes Slurm sends it to. It needs two nodes.
cat >counts <<'END'
trap 'echo USR1 >>got.$PMI_RANK' USR1
trap 'echo TERM >>got.$PMI_RANK' TERM
touch up.$PMI_RANK
until test -e go; do read -rt 0.05 <> <(:); done
END
rm -f up.* go
job=$(sbatch --parsable -N 2 -o log --wrap 'exec gompiexec bash counts')
await started up 2
all_got() { (($(cat got.* | wc -l) >= 2 * $1)); }
scancel -s USR1 "$job"; await all_got 1; sleep 2
scancel -s USR1 --full "$job"; await all_got 2; sleep 1
scancel "$job"; await all_got 3; sleep 1
touch go
same "$(cat got.0 got.1 | xargs)" "USR1 USR1 TERM USR1 USR1 TERM"
