package view

import (
	"bufio"
	"fmt"
	"io"
	"strconv"

	"gompiexec/apinfo"
	"gompiexec/topology"
)

// Apinfo writes what an apinfo file says.
func Apinfo(out io.Writer, job *apinfo.Job) error {
	w := bufio.NewWriter(out)
	fmt.Fprintf(w, "apinfo version %d: %s, %s, %s, %s, %s\n", job.Version, count(len(job.Commands), "command"),
		count(len(job.Ranks), "rank"), count(len(job.Nodes), "node"), count(job.Profiles, "profile"), count(job.NICs, "NIC"))
	ofCommand, onNode := make([][]int, len(job.Commands)), make([][]int, len(job.Nodes))
	for number, rank := range job.Ranks {
		ofCommand[rank.Command], onNode[rank.Node] = append(ofCommand[rank.Command], number), append(onNode[rank.Node], number)
	}
	for i, c := range job.Commands {
		fmt.Fprintf(w, "command %d: ranks %s, at most %d on a node, %s each\n", i, topology.FormatList(ofCommand[i]), c.RanksPerNode, count(c.CPUsPerRank, "CPU"))
	}
	for i, node := range job.Nodes {
		name := strconv.Quote(node.Name)
		fmt.Fprintf(w, "node %d: %s, nid %d, ranks %s\n", i, name[1:len(name)-1], node.NID, topology.FormatList(onNode[i]))
	}
	return w.Flush()
}
