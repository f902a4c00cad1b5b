package rankmap

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gompiexec/testcluster"
	"gompiexec/topology"
)

// machine has two NUMA nodes in each package, and numbers second threads last.
func machine(packages, coresPerNode, threads int) *topology.Topology {
	t := &topology.Topology{}
	nodes := 2 * packages
	for id := range nodes {
		node := topology.Node{ID: id}
		for other := range nodes {
			node.Distance = append(node.Distance, 10+min(1, id^other)*2+min(1, id/2^other/2)*20)
		}
		for core := id * coresPerNode; core < (id+1)*coresPerNode; core++ {
			var cpus topology.Set
			for thread := range threads {
				cpus.Add(core + thread*nodes*coresPerNode)
			}
			t.Groups[topology.Core], node.CPUs = append(t.Groups[topology.Core], cpus), node.CPUs.Or(cpus)
		}
		if t.Nodes, t.Online = append(t.Nodes, node), t.Online.Or(node.CPUs); id%2 == 1 {
			t.Groups[topology.Package] = append(t.Groups[topology.Package], node.CPUs.Or(t.Nodes[id-1].CPUs))
		}
	}
	t.Allowed = t.Online
	t.Devices = []topology.Device{{Address: "nic", Kind: topology.Fabric, Fabrics: []string{"mlx5_0"}, CPUs: t.Nodes[nodes-1].CPUs}}
	return t
}

// readOptions takes Open MPI's spellings.
func readOptions(options string) (p *Policy, ranks int, err error) {
	p = &Policy{}
	for words := strings.Fields(options); len(words) > 0 && err == nil; words = words[2:] {
		switch words[0] {
		case "-n":
			ranks, err = strconv.Atoi(words[1])
		case "--map-by":
			_, err = p.SetMapBy(words[1])
		case "--rank-by":
			err = p.SetRankBy(words[1])
		case "--bind-to":
			err = p.SetBindTo(words[1])
		case "--mca":
			words = words[1:]
			p.Device = words[1]
		}
	}
	return p, ranks, err
}

// plan returns each rank's host and CPUs. With 0 slots, hosts have no count.
func plan(p *Policy, t *topology.Topology, ranks, hosts, slots int) (onHost []int, cpus []topology.Set, err error) {
	r := Request{Lists: make([]List, 1), Commands: []Command{{Policy: p, Ranks: ranks}}}
	for host := range hosts {
		r.Lists[0].Entries, r.Hardware = append(r.Lists[0].Entries, Entry{Host: host, Slots: max(1, slots), Counted: slots > 0}), append(r.Hardware, t)
	}
	assignment, err := Assign(r)
	placements := map[int]Placement{}
	for host, count := range assignment.Layout.Counts() {
		if count > 0 && err == nil {
			placements[host], err = Place(Host{Topology: t}, Alike(p, count))
		}
	}
	if err != nil {
		return nil, nil, err
	}
	for rank := range assignment.Layout.Ranks() {
		onHost, cpus = append(onHost, rank.Host), append(cpus, placements[rank.Host].Bindings[rank.Local].CPUs)
	}
	return onHost, cpus, nil
}

func TestPolicies(t *testing.T) {
	for options, want := range map[string]string{
		"-n 4 --map-by node --rank-by slot --bind-to core":   "[0 0 1 1] [0 1 0 1]",
		"-n 6 --map-by ppr:2:socket --rank-by socket:span":   "[0 0 1 0 0 1] [0-3 4-7 0-3 0-3 4-7 0-3]",
		"-n 4 --map-by socket:SPAN --bind-to core":           "[0 0 1 1] [0 4 0 4]",
		"-n 5 --map-by dist:PE=2":                            "[0 0 0 0 1] [6-7 4-5 0-1 2-3 6-7]",
		"-n 11 --map-by dist:DEVICE=mlx5_0:PE=2":             "[0 0 0 0 0 0 1 1 1 1 1] [6-7 4-5 0-1 2-3 6-7 4-5 6-7 4-5 0-1 2-3 6-7]",
		"-n 3 --map-by dist:SPAN":                            "[0 0 1] [6-7 6-7 6-7]",
		"-n 4 --map-by core:2 --bind-to core":                "[0 1 0 1] [0 0 2 2]",
		"-n 6 --map-by numa --rank-by fill --bind-to socket": "[0 0 0 1 1 1] [0-3 0-3 4-7 0-3 0-3 4-7]",
		"-n 2 --bind-to l3cache:if-supported":                "[0 1] [ ]",
		"-n 2 --bind-to ib":                                  "[0 1] [6-7 6-7]",
		"-n 2 --bind-to l3cache":                             "the host has no L3 cache",
		"-n 5 --map-by ppr:1:socket":                         "5 ranks do not fit: 1 for each package make 4",
		"-n 17 --map-by dist:NOOVERSUBSCRIBE":                "17 ranks on 16 slots, and oversubscription is refused",
	} {
		p, ranks, err := readOptions(options)
		if err != nil {
			t.Fatal(err)
		}
		hosts, cpus, err := plan(p, machine(2, 2, 1), ranks, 2, 0)
		got := fmt.Sprint(hosts, cpus)
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), "\n")
		}
		if got != want {
			t.Errorf("%s gives %s, not %s", options, got, want)
		}
	}
}

func TestOpenMPIPlacements(t *testing.T) {
	roots := testcluster.Captures(t)
	var file struct {
		Cases []struct {
			Topology, Options string
			Nodes             int
			Slots             int `json:"slots_per_node"`
			OMPI4             struct {
				CPUs []string
				Node []int
			}
		}
	}
	if text, _ := os.ReadFile(testcluster.CapturePath("placements.json")); json.Unmarshal(text, &file) != nil {
		t.Fatal("cannot read placements.json")
	}
	for _, c := range file.Cases {
		if c.OMPI4.Node == nil {
			continue
		}
		hardware, err := topology.Read(roots[c.Topology])
		p, ranks, badOptions := readOptions(c.Options)
		if err != nil || badOptions != nil {
			t.Fatal(err, badOptions)
		}
		if hardware.ReadDevices(roots[c.Topology]); !strings.Contains(c.Options, "--") {
			p.DefaultAsOpenMPI(ranks)
		}
		if hosts, cpus, err := plan(p, hardware, ranks, c.Nodes, c.Slots); fmt.Sprint(hosts, cpus) != fmt.Sprint(c.OMPI4.Node, c.OMPI4.CPUs) {
			t.Errorf("%s on %s gives %v %v, %v; want %v", c.Options, c.Topology, hosts, cpus, err, c.OMPI4)
		}
	}
}

func TestInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
		number := func(least, most int) int { return rapid.IntRange(least, most).Draw(t, "number") }
		hardware := machine(number(1, 3), number(1, 4), number(1, 2))
		hardware.Allowed = hardware.Online.Without(topology.NewSet(rapid.SliceOf(rapid.IntRange(1, 48)).Draw(t, "masked")...))
		bind := draw("core", "core", "numa", "socket", "none", ":if-supported")
		mapping := draw("slot", "node", "seq", "core", "numa", "socket", "dist", "ppr:2:numa") + draw("", ":SPAN") + draw("", ":OVERSUBSCRIBE")
		p, ranks, err := readOptions(fmt.Sprint("-n ", number(1, 40), " --map-by ", mapping, " --bind-to ", bind,
			" --rank-by ", draw("slot", "node", "core", "socket:span", "fill")))
		if err != nil {
			t.Fatal(err)
		}
		hosts, cpus, err := plan(p, hardware, ranks, number(1, 4), number(0, 9))
		if err != nil && p.PerObject > 0 {
			return
		}
		if err != nil || len(hosts) != ranks {
			t.Fatalf("%d of %d ranks: %v", len(hosts), ranks, err)
		}
		used, counts := map[int]topology.Set{}, map[int]int{}
		for rank, host := range hosts {
			if !cpus[rank].Without(hardware.Allowed).Empty() {
				t.Fatalf("rank %d has %v, outside %v", rank, cpus[rank], hardware.Allowed)
			}
			counts[host]++
		}
		for rank, host := range hosts {
			if bind == "core" && p.PerObject == 0 && counts[host] <= p.CPUs(hardware) && (cpus[rank].Empty() || used[host].Meets(cpus[rank])) {
				t.Fatalf("rank %d has no core of its own: %v", rank, cpus)
			}
			used[host] = used[host].Or(cpus[rank])
		}
	})
}

func TestCommandsGetTheirOwnCPUsAndGPUs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := func(least, most int) int { return rapid.IntRange(least, most).Draw(t, "number") }
		hardware := machine(2, 8, 2)
		for i := range 12 {
			hardware.Devices = append(hardware.Devices, topology.Device{Address: strconv.Itoa(i), Kind: topology.GPU, Vendor: topology.NVIDIA, CPUs: hardware.Nodes[i%4].CPUs})
		}
		var members []Member
		for range number(2, 3) {
			p, _, _ := readOptions(rapid.SampledFrom([]string{"--bind-to core", "--bind-to hwthread", "--map-by slot:PE=3", "--map-by socket:PE=2",
				"--map-by numa --bind-to core"}).Draw(t, "options"))
			p.GPUsPerRank = number(0, 2)
			members = append(members, Alike(p, number(1, 2))...)
		}
		placement, err := Place(Host{Topology: hardware}, members)
		if err != nil {
			t.Fatal(err)
		}
		var cpus topology.Set
		var gpus []string
		for i, b := range placement.Bindings {
			if b.CPUs.Empty() || cpus.Meets(b.CPUs) || len(b.Devices) != members[i].Policy.GPUsPerRank ||
				slices.ContainsFunc(b.Devices, func(gpu string) bool { return slices.Contains(gpus, gpu) }) {
				t.Fatalf("rank %d shares, or lacks something: %v", i, placement.Bindings)
			}
			cpus, gpus = cpus.Or(b.CPUs), append(gpus, b.Devices...)
		}
	})
}

func TestDefaultUsesWholeNodesAndEveryCore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hardware := machine(rapid.IntRange(1, 4).Draw(t, "packages"), rapid.IntRange(1, 200).Draw(t, "cores"), 2)
		_, cpus, err := plan(&Policy{}, hardware, rapid.IntRange(2, 70).Draw(t, "ranks"), 1, 0)
		if err != nil || !union(cpus).Equal(hardware.Online) {
			t.Fatalf("got %v, %v", cpus, err)
		}
		for _, set := range cpus {
			if !set.Equal(union(meeting(hardware.Objects(topology.NUMA), set))) {
				t.Fatalf("%v is not whole nodes", set)
			}
		}
	})
}

func TestGPUs(t *testing.T) {
	for _, c := range []struct {
		vendor      topology.Vendor
		ranks, each int
		env         map[string]string
		want        string
	}{
		{topology.NVIDIA, 4, 1, nil, "2 3 0 1"},
		{topology.NVIDIA, 2, 2, nil, "2,3 0,1"},
		{topology.NVIDIA, 8, 1, nil, "2 3 2 3 0 1 0 1"},
		{topology.NVIDIA, 2, 1, map[string]string{cudaDevices: "0,GPU-3"}, "GPU-3 0"},
		{topology.NVIDIA, 2, 1, map[string]string{cudaDevices: "0,1"}, "1 0"},
		{topology.NVIDIA, 2, 1, map[string]string{cudaDevices: "MIG-a,MIG-b"}, "MIG-a MIG-b"},
		{topology.NVIDIA, 1, 1, map[string]string{cudaDevices: ""}, "error"},
		{topology.AMD, 2, 1, nil, "GPU-2 GPU-0"},
		{topology.AMD, 2, 1, map[string]string{rocrDevices: "3,1,0", hipDevices: "0,2"}, "3 0"},
		{topology.Intel, 2, 1, map[string]string{intelDevices: "0.1,2.0"}, "2.0 0.1"},
	} {
		hardware := machine(2, 2, 1)
		for i := range 4 { // the first two are in the second package
			hardware.Devices = append(hardware.Devices, topology.Device{
				Address: strconv.Itoa(i), Kind: topology.GPU, Vendor: c.vendor, UUID: fmt.Sprint("GPU-", i), CPUs: hardware.Groups[topology.Package][1-i/2]})
		}
		placement, err := Place(Host{Topology: hardware, Env: c.env}, Alike(&Policy{GPUsPerRank: c.each}, c.ranks))
		var got []string
		for _, b := range placement.Bindings {
			_, list, _ := strings.Cut(b.Env[0], "=")
			got = append(got, list)
		}
		if err != nil {
			got = []string{"error"}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v gives %v, %v", c, got, err)
		}
	}
}

func TestIndexAgreesWithLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var layout Layout
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 63), 1, 20).Draw(t, "runs") {
			layout = layout.Append(Run{Host: n % 4, App: n / 4 % 2, Count: 1 + n/8})
		}
		index := layout.Index()
		for rank := range layout.Ranks() {
			if index.At(rank.Rank) != rank || layout.On(rank.Host)[rank.Local] != rank {
				t.Fatalf("%+v is %+v", rank, index.At(rank.Rank))
			}
		}
		if runs := slices.Collect(index.Runs(0, index.Size())); !slices.Equal(runs, layout) {
			t.Fatalf("the runs are %v", runs)
		}
	})
}

// Whatever a grammar accepts must be placed inside the mask, or refused.
func FuzzGrammars(f *testing.F) {
	for i, text := range []string{"ppr:2:numa:PE=2", "socket:span", "user:0+1,2", "verbose,list:0-1:2", "bind:0", "plane=2", "manual:[[0,2,1,1]]",
		"(vector,(0,2,1))", "rank 0=a slot=0:0-1;1:*", "domain=[3,c];order=scatter;map=all"} {
		f.Add(i, text)
	}
	f.Fuzz(func(t *testing.T, which int, text string) {
		p := &Policy{}
		grammars := []func(string) error{
			func(s string) error { _, err := p.SetMapBy(s); return err }, p.SetRankBy, p.SetBindTo,
			func(s string) error { _, err := p.SetCPUBind(s); return err }, func(s string) error { _, err := p.SetMemory(s); return err }, p.SetDistribution, p.SetTaskmap, p.SetRankmap,
			func(s string) (err error) {
				var file RankfileParser
				if err = file.Add(s); err == nil {
					p.Rankfile, err = file.Lines()
				}
				return err
			},
			func(s string) error { return p.SetIntelBinding(s, "2") },
		}
		if grammars[uint(which)%uint(len(grammars))](text) != nil {
			return
		}
		hardware := machine(2, 2, 2)
		hardware.Allowed = hardware.Online.Without(topology.NewSet(7))
		if _, cpus, _ := plan(p, hardware, 5, 2, 0); union(cpus).Has(7) {
			t.Fatalf("%q gives %v", text, cpus)
		}
	})
}
