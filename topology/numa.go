package topology

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jaypipes/ghw/pkg/cpu"
)

func nodeDir(nodes directory, id int) directory { return nodes.sub("node" + strconv.Itoa(id)) }

func readNodes(root string, online Set) []Node {
	dir := directory(root).sub(nodePath)
	ids := dir.numbered("node")
	if len(ids) == 0 {
		return []Node{{CPUs: online}}
	}
	nodes := make([]Node, len(ids))
	var read sync.WaitGroup
	for i, id := range ids {
		read.Go(func() {
			cpus := cpusFromGHW(root, id)
			if cpus.Empty() {
				cpus = nodeDir(dir, id).mask("cpumap")
			}
			nodes[i] = Node{ID: id, CPUs: cpus}
		})
	}
	read.Wait()

	// Broken firmware puts a CPU in several nodes. The first keeps it.
	rest := online
	for i := range nodes {
		nodes[i].CPUs = nodes[i].CPUs.And(rest)
		rest = rest.Without(nodes[i].CPUs)
	}
	return nodes
}

// cpusFromGHW drops ghw's grouping into cores, which merges cores of different
// packages. An error or a panic in ghw gives no CPUs.
func cpusFromGHW(root string, node int) (cpus Set) {
	defer func() {
		if recover() != nil {
			cpus = nil
		}
	}()
	cores, _ := cpu.CoresForNode(ghwSettings{context.Background(), root}, node)
	for _, core := range cores {
		for _, n := range core.LogicalProcessors {
			if n <= MaxIndex {
				cpus.Add(n)
			}
		}
	}
	return cpus
}

// ghwSettings does what ghw.WithChroot and ghw.WithLogger do. Those live in
// ghw's root package, whose start-up would slow every launch.
type ghwSettings struct {
	context.Context
	root string
}

func (s ghwSettings) Value(key any) any {
	switch fmt.Sprint(key) {
	case "ghw.chroot":
		return s.root
	case "ghw.logger":
		return slog.New(slog.DiscardHandler)
	}
	return nil
}

// readDistances labels the kernel's columns, which follow the node numbers.
func readDistances(dir directory, nodes []Node) {
	const local, remote = 10, 20 // ACPI's defaults
	ids := make([]int, len(nodes))
	for i, node := range nodes {
		ids[i] = node.ID
	}
	slices.Sort(ids)
	for i := range nodes {
		row := strings.Fields(nodeDir(dir, nodes[i].ID).text("distance"))
		nodes[i].Distance = slices.Repeat([]int{remote}, len(nodes))
		nodes[i].Distance[i] = local
		if len(row) != len(nodes) {
			continue
		}
		for j, other := range nodes {
			column, _ := slices.BinarySearch(ids, other.ID)
			if distance, err := strconv.Atoi(row[column]); err == nil {
				nodes[i].Distance[j] = distance
			}
		}
	}
}
