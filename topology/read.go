package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	cpuPath  = "sys/devices/system/cpu"
	nodePath = "sys/devices/system/node"
)

// Read reads the CPUs and NUMA nodes under root, which is "/" or a captured
// tree. All online CPUs are allowed. ReadDevices adds the devices.
func Read(root string) (*Topology, error) {
	cpus := directory(root).sub(cpuPath)
	t := &Topology{Online: onlineCPUs(cpus)}
	if t.Online.Empty() {
		return nil, fmt.Errorf("found no CPUs in %s", strings.TrimPrefix(string(cpus), "/"))
	}
	t.Allowed = t.Online

	var nodesRead sync.WaitGroup
	nodesRead.Go(func() { t.Nodes = readNodes(root, t.Online) })
	cores := t.completed(t.groups(cpus, "topology/thread_siblings", "topology/core_cpus"), true)
	t.Groups[Core] = t.completed(splitModules(cpus, cores), true)
	t.Groups[Package] = t.completed(t.groups(cpus, "topology/core_siblings", "topology/package_cpus"), false)
	for _, cache := range t.cacheKinds(cpus) {
		if cache.depth > 1 {
			t.Groups[L1+Level(cache.depth-1)] = t.groups(cpus, cache.folder+"/shared_cpu_map")
		}
	}
	var others []Set
	for _, name := range []string{"drawer_siblings", "book_siblings", "die_cpus", "cluster_cpus"} {
		if cpuDir(cpus, t.Online.First()).mask("topology/"+name).Len() > t.Groups[Core][0].Len() {
			others = append(others, t.groups(cpus, "topology/"+name)...)
		}
	}
	nodesRead.Wait()

	t.arrange(others)
	readDistances(directory(root).sub(nodePath), t.Nodes)
	return t, nil
}

// ReadHost reads this host, allowing the CPUs and memory that this process may use.
func ReadHost() (*Topology, error) {
	t, err := Read("/")
	if err != nil {
		return nil, err
	}
	allowed, err := Affinity(0)
	t.Allowed = t.Online.And(allowed)
	if len(t.Nodes) > 1 {
		t.AllowedNodes, _ = ParseList(directory("/proc/self").table("status", ":")["Mems_allowed_list"])
	}
	return t, err
}

// HostHasSeveralNodes tells, at the cost of one file, whether NUMA matters here.
func HostHasSeveralNodes() bool { return directory("/"+nodePath).list("online").Len() > 1 }

func cpuDir(cpus directory, cpu int) directory { return cpus.sub("cpu" + strconv.Itoa(cpu)) }

func onlineCPUs(cpus directory) Set {
	online := cpus.list("online")
	if online.Empty() {
		for _, cpu := range cpus.numbered("cpu") {
			if cpuDir(cpus, cpu).text("online") != "0" {
				online.Add(cpu)
			}
		}
	}
	return online
}

// groups reads a sibling mask, from the first of the files that exists, once
// for each group. The groups are disjoint even if the firmware's are not.
func (t *Topology) groups(cpus directory, files ...string) []Set {
	var groups []Set
	rest := t.Online
	for cpu := range t.Online.All() {
		for _, file := range files {
			if !rest.Has(cpu) {
				break
			}
			if group := cpuDir(cpus, cpu).mask(file).And(rest); group.Has(cpu) {
				groups = append(groups, group)
				rest = rest.Without(group)
			}
		}
	}
	return groups
}

// completed adds the CPUs that no group holds: each alone, or all together.
func (t *Topology) completed(groups []Set, alone bool) []Set {
	rest := t.Online
	for _, group := range groups {
		rest = rest.Without(group)
	}
	if alone {
		for cpu := range rest.All() {
			groups = append(groups, NewSet(cpu))
		}
	} else if !rest.Empty() {
		groups = append(groups, rest)
	}
	return groups
}

// splitModules undoes the kernel's view of AMD's Bulldozer, where the two cores
// of a module are listed as thread siblings but have their own core_id.
func splitModules(cpus directory, cores []Set) []Set {
	ids := map[string]bool{}
	for cpu := range cores[0].All() {
		ids[cpuDir(cpus, cpu).text("topology/core_id")] = true
	}
	if len(ids) > 1 {
		return nil
	}
	return cores
}

// cacheKind is a data or unified cache, as one folder of each CPU describes it.
type cacheKind struct {
	folder string
	depth  int
	isData bool
}

// cacheKinds lists the caches from the innermost. It looks at the first CPU and
// the last, as not every CPU has every cache.
func (t *Topology) cacheKinds(cpus directory) (kinds []cacheKind) {
	online := slices.Collect(t.Online.All())
	cpu := cpuDir(cpus, online[0])
	indexes := cpu.sub("cache").numbered("index")
	last := cpuDir(cpus, online[len(online)-1])
	if more := last.sub("cache").numbered("index"); len(more) > len(indexes) {
		cpu, indexes = last, more
	}
	for _, index := range indexes {
		folder := "cache/index" + strconv.Itoa(index)
		depth, _ := strconv.Atoi(cpu.text(folder + "/level"))
		if kind := cpu.text(folder + "/type"); depth >= 1 && depth <= 5 && kind != "Instruction" {
			kinds = append(kinds, cacheKind{folder, depth, kind == "Data"})
		}
	}
	return kinds
}
