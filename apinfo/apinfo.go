// Package apinfo writes and reads the file through which Cray PALS describes a
// job to Cray PMI. The file is raw little-endian C structures: a header, then
// sections of profiles, commands, ranks, nodes and NICs, with no gaps.
// docs/mpi.md has the layout.
package apinfo

import (
	"strconv"
	"strings"
)

// DefaultVersion is the layout that current Cray software expects.
const DefaultVersion = 5

// Job is what an apinfo file says.
type Job struct {
	Version  int       `json:"version"`
	Commands []Command `json:"commands"`
	Ranks    []Rank    `json:"ranks"`
	Nodes    []Node    `json:"nodes"`
	// Other launchers may write these sections. We only count their records.
	Profiles int `json:"profiles"`
	NICs     int `json:"nics"`
}

// Command is one program of the job.
type Command struct {
	Ranks        int `json:"ranks"`
	RanksPerNode int `json:"ranks_per_node"` // the most on any one node
	CPUsPerRank  int `json:"cpus_per_rank"`
}

// Rank says where one rank runs.
type Rank struct {
	LocalRank int `json:"local_rank"`
	Command   int `json:"command"`
	Node      int `json:"node"`
}

// Node is one host.
type Node struct {
	NID  int    `json:"nid"`
	Name string `json:"name"`
}

// NewNode takes the nid from a name like nid000012, as Slurm does. Other
// names get -1.
func NewNode(name string) Node {
	node := Node{NID: -1, Name: name}
	if rest, ok := strings.CutPrefix(name, "nid"); ok {
		number := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
		if nid, err := strconv.ParseInt(number, 10, 32); err == nil {
			node.NID = int(nid)
		}
	}
	return node
}

// The sections, in the order of the header and of the file.
const (
	profiles = iota
	commands
	ranks
	nodes
	nics
	sectionCount
)

var sectionNames = [sectionCount]string{"profile", "command", "rank", "node", "NIC"}

const (
	sectionTableAt   = 16
	sectionEntrySize = 24
	nodeNameSize     = 64
)

type layout struct {
	header int
	record [sectionCount]int
}

func layoutOf(version int) (layout, bool) {
	switch version {
	case 1:
		return layout{136, [...]int{52, 12, 12, 4 + nodeNameSize, 48}}, true
	case 5:
		return layout{160, [...]int{36, 12, 12, 4 + nodeNameSize, 112}}, true
	}
	return layout{}, false
}

// Supported reports whether we can write and read a version.
func Supported(version int) bool {
	_, ok := layoutOf(version)
	return ok
}
