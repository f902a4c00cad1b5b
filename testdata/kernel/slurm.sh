# Slurm with proctrack/cgroup and task/cgroup.
[[ ${CLUSTER_HOSTS:-} ]] || exec ./cluster run 2 . bash testdata/lib.sh "$file"
export SLURM_CONF=/run/cluster/slurm/slurm.conf
cluster slurm 2 cgroups

# Ranks are in the step's cgroup, and each has its own of the cores that the job was given.
salloc -Q -N 2 --ntasks-per-node 2 -c 2 sh -c 'srun --ntasks-per-node 2 -c 2 grep Cpus_allowed_list /proc/self/status | cut -f 2 >given
	gompiexec --bind-to core sh -c "grep -o job_./step_. /proc/self/cgroup; grep Cpus_allowed_list /proc/self/status | cut -f 2 >cpus.\$PMI_RANK"' >out
same "$(uniq -c out | xargs)" "4 job_1/step_1"
same "$(cat cpus.0 cpus.1 | paste -sd, | sed 's/-1,2//') $(cat cpus.2 cpus.3 | paste -sd, | sed 's/-1,2//')" "$(sed -n '1p;4p' given | xargs)"

. testdata/scancel.sh
