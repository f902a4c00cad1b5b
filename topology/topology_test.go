package topology

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gompiexec/testcluster"
)

// tree writes files under a new root. A value that starts with -> makes a link.
func tree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "->"); isLink && err == nil {
			err = os.Symlink(filepath.Join(root, target), path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text+"\n"), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// interleaved has two packages with CPUs in turn, and NUMA nodes 10 and 2, which
// only ghw can tell the CPUs of. CPU 5 is offline.
func interleaved() map[string]string {
	const nic = "sys/bus/pci/devices/0000:82:00.0"
	files := map[string]string{
		cpuPath + "/online": "0-4", nodePath + "/node10/distance": "21 10", nodePath + "/node2/distance": "10 31",
		nic + "/class": "0x020700", nic + "/numa_node": "2", "sys/class/infiniband/mlx5_0/device": "->" + nic,
	}
	for cpu := range 6 {
		dir := fmt.Sprintf("%s/cpu%d", cpuPath, cpu)
		files[dir+"/topology/thread_siblings"] = []string{"11", "22", "4", "8"}[cpu%4]
		files[dir+"/topology/core_siblings"] = []string{"15", "2a"}[cpu%2]
		files[fmt.Sprintf("%s/node%d/cpu%d", nodePath, []int{10, 2}[cpu%2], cpu)] = "->" + dir
	}
	return files
}

func TestRead(t *testing.T) {
	root := tree(t, interleaved())
	got, err := Read(root)
	if err != nil {
		t.Fatal(err)
	}
	got.ReadDevices(root)
	const want = "[0,4 2 1 3] [0,2,4 1,3] [{10 0,2,4 [10 21]} {2 1,3 [31 10]}] [mlx5_0 0000:82:00.0] 1,3"
	if text := fmt.Sprintf("%v %v %v %v %v", got.Objects(Core), got.Objects(Package), got.Nodes, got.Devices[0].Names(), got.Devices[0].CPUs); text != want {
		t.Errorf("got  %s\nwant %s", text, want)
	}
}

func TestReadMakesDoWithLittle(t *testing.T) {
	got, err := Read(tree(t, map[string]string{cpuPath + "/cpu0/online": "0", cpuPath + "/cpu1/x": "", cpuPath + "/cpu2000/online": "1"}))
	if err != nil || fmt.Sprint(got.Objects(Core), got.Objects(NUMA)) != "[1 2000] [1,2000]" {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := Read(t.TempDir()); err == nil {
		t.Error("an empty tree was read")
	}
}

func TestKernelMaskGoesPast1024(t *testing.T) {
	if mask := NewSet(3, 4095).kernelMask(); !mask.IsSet(4095) || mask.Count() != 2 {
		t.Errorf("got %v", mask)
	}
}

func TestHwlocSeesAllInOurXML(t *testing.T) {
	testcluster.Need(t, "lstopo-no-graphics")
	host, err := ReadHost()
	if err != nil {
		t.Fatal(err)
	}
	root := tree(t, interleaved())
	synthetic, err := Read(root)
	if err != nil {
		t.Fatal(err)
	}
	list := func(xml, kind string) string {
		args := []string{"--whole-io", "--only", kind, "--cpuset"}
		if xml != "" {
			args = append(args, "--input", filepath.Join(tree(t, map[string]string{"t.xml": xml}), "t.xml"))
		}
		output, err := exec.Command("lstopo-no-graphics", args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	if got := list(synthetic.HwlocXML(root), "osdev") + list(synthetic.HwlocXML(root), "numanode"); !strings.Contains(got, "mlx5_0") || !strings.Contains(got, "0x0000000a") {
		t.Errorf("the synthetic host is\n%s", got)
	}
	host.Allowed = host.Online
	for _, kind := range []string{"pu", "core", "l2", "l3", "package", "numanode", "pcidev"} {
		if xml := host.HwlocXML("/"); strings.Count(list(xml, kind), "\n") < strings.Count(list("", kind), "\n") {
			t.Errorf("hwloc finds\n%sbut our XML has\n%s", list("", kind), list(xml, kind))
		}
	}
}

func TestCapturesMatchHwloc(t *testing.T) {
	for name, root := range testcluster.Captures(t) {
		var want struct {
			PUs []struct {
				OS, Core, Package int
				L3, NUMA          *int
			}
			Devices []struct {
				PCI, CPUs string
				Names     []string
			}
		}
		text, _ := os.ReadFile(testcluster.CapturePath(name + ".expected.json"))
		got, err := Read(root)
		if err != nil || json.Unmarshal(text, &want) != nil || len(want.PUs) != got.Online.Len() {
			t.Fatalf("%s: %v", name, err)
		}
		orNone := func(n *int) string {
			if n == nil {
				return ""
			}
			return strconv.Itoa(*n)
		}
		for i, cpu := range got.Objects(Thread) {
			pu := want.PUs[i]
			if a, b := fmt.Sprintln(cpu, got.Touched(Core, cpu), got.Touched(Package, cpu), got.Touched(L3, cpu), got.NodesOf(cpu)),
				fmt.Sprintln(pu.OS, pu.Core, pu.Package, orNone(pu.L3), orNone(pu.NUMA)); a != b {
				t.Fatalf("%s: thread %d is %s, not %s", name, i, a, b)
			}
		}
		got.ReadDevices(root)
		for _, d := range want.Devices {
			i := slices.IndexFunc(got.Devices, func(ours Device) bool { return ours.HasName(d.PCI) })
			if i < 0 && len(d.Names) > 0 || i >= 0 && got.Devices[i].CPUs.String() != d.CPUs {
				t.Errorf("%s: %v is not among %v", name, d, got.Devices)
			}
		}
	}
}

func BenchmarkRead128CPUs(b *testing.B) {
	root := testcluster.Captures(b)["128arm-2pa2n8cluster4co"]
	for b.Loop() {
		if _, err := Read(root); err != nil {
			b.Fatal(err)
		}
	}
}

func TestSetTextRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := NewSet(rapid.SliceOfN(rapid.IntRange(0, 2100), 1, 40).Draw(t, "members")...)
		fromList, _ := ParseList(s.String())
		fromMask, _ := ParseMask(strings.ReplaceAll(hwlocMask(s), "0x", ""))
		if !fromList.Equal(s) || !fromMask.Equal(s) || !s.Without(s).Empty() {
			t.Fatalf("%v comes back as %v and %v", s, fromList, fromMask)
		}
	})
}

func FuzzParseSets(f *testing.F) {
	f.Add("0-3,8")
	f.Add("0x00ff,ffff0000")
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (Set, error){ParseList, ParseMask} {
			if s, err := parse(text); err == nil && !s.Empty() {
				if back, err := ParseList(s.String()); err != nil || !back.Equal(s) {
					t.Fatalf("%q gives %v, and then %v, %v", text, s, back, err)
				}
			}
		}
	})
}
