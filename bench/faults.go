package main

import (
	"fmt"

	"gompiexec/testcluster"
)

// torchrun runs on each host, as its manual says. It starts the program itself, without Python.
var torchrun = launcher{"torchrun", func(w work) []string {
	command := fmt.Sprintf("%s/bin/torchrun --max-restarts 1 --no-python --nproc-per-node %d", testcluster.Prefix("torch"), w.perHost)
	if w.hosts == 0 {
		return []string{"sh", "-c", command + ` --master-addr 127.0.0.1 "$@"`, "sh"}
	}
	command += fmt.Sprintf(" --nnodes %d --rdzv-backend c10d --rdzv-endpoint node1:29400", w.hosts)
	return []string{"sh", "-c", fmt.Sprintf(`for k in $(seq %d); do ssh -n node$k "cd $PWD; timeout 28 %s $*" & done; wait`, w.hosts, command), "sh"}
}}

func faultWorks() (list []work) {
	tolerant := launcher{openMPI5.name, func(w work) []string { return append(openMPI5.args(w), "--with-ft", "ulfm") }}
	for _, hosts := range []int{0, 2} {
		where := map[int]string{0: "4 local ranks", 2: "2 hosts x 2"}[hosts]
		w := work{hosts: hosts, perHost: 4 / max(hosts, 1), recovers: true}
		death, restart := w, w
		death.name, death.program, death.rounds = "death: until another rank knows, "+where, "bin/survive 1 3 time", 31
		death.env, death.us, death.peers = []string{"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,sm,tcp"}, oursWith("--with-ft", "ulfm"), []launcher{tolerant}
		restart.name, restart.program, restart.rounds = "restart: until all run again, "+where, "bin/work restart", 5
		restart.us, restart.peers = oursWith("--torch", "--restarts", "1"), []launcher{torchrun}
		list = append(list, death, restart)
	}
	return list
}
