package topology

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A card may be several GPUs. AMD's partitions and NVIDIA's MIG instances are each a Device, with
// the card's address. Intel's tiles are only counted, as a variable decides whether they are GPUs.

// identifyGPU reports whether the device is a GPU that this user can compute on.
func (d *Device) identifyGPU(top, dir directory) bool {
	driver := top.sub("proc/driver/nvidia/gpus").sub(d.Address)
	switch vendor := dir.text("vendor"); {
	case vendor == "0x10de" || len(driver.names()) > 0:
		d.Vendor = NVIDIA
		facts := driver.table("information", ":")
		if uuid := facts["GPU UUID"]; !strings.Contains(uuid, "?") {
			d.UUID = uuid
		}
		d.Divided = len(top.sub("proc/driver/nvidia/capabilities/gpu"+facts["Device Minor"]+"/mig").numbered("gi")) > 0
		return top != "/" || canOpen("/dev/nvidia"+facts["Device Minor"])
	case vendor == "0x1002":
		d.Vendor = AMD
		if len(kfdNodes(top).names()) > 0 {
			return true // readPartitions knows more
		}
		if id := dir.text("unique_id"); id != "" {
			d.UUID = "GPU-" + id
		}
	case vendor == "0x8086" && strings.HasPrefix(dir.text("class"), "0x03"):
		d.Vendor, d.Tiles = Intel, countTiles(dir)
	default:
		return false
	}
	render := dir.sub("drm").numbered("renderD")
	return top != "/" || len(render) > 0 && canOpen("/dev/dri/renderD"+strconv.Itoa(render[0]))
}

// countTiles asks the xe driver, or else i915. That has a "gt" for each tile of a data-centre
// card, whose class is 0380, but also one for the video unit of a laptop's.
func countTiles(dir directory) int {
	tiles := len(dir.numbered("tile"))
	if cards := dir.sub("drm").numbered("card"); tiles == 0 && len(cards) > 0 && strings.HasPrefix(dir.text("class"), "0x0380") {
		tiles = len(dir.sub("drm/card" + strconv.Itoa(cards[0]) + "/gt").numbered("gt"))
	}
	return max(1, tiles)
}

func kfdNodes(top directory) directory { return top.sub("sys/class/kfd/kfd/topology/nodes") }

// readPartitions replaces AMD's cards with the GPUs that ROCr finds, in its order: the nodes
// of the kfd driver that this user may open (topology.c in libhsakmt).
func (t *Topology) readPartitions(top directory) {
	nodes := kfdNodes(top)
	numbers := nodes.numbered("")
	if len(numbers) == 0 {
		return
	}
	var gpus []Device
	uses := map[string]int{} // of each address and UUID
	for _, number := range numbers {
		facts := nodes.sub(strconv.Itoa(number)).table("properties", " ")
		value := func(key string) uint64 { n, _ := strconv.ParseUint(facts[key], 10, 64); return n }
		// A partition has its number in place of the PCI function.
		slot := fmt.Sprintf("%04x:%02x:%02x.", value("domain"), value("location_id")>>8, value("location_id")>>3&0x1f)
		card := slices.IndexFunc(t.Devices, func(d Device) bool { return d.Vendor == AMD && strings.HasPrefix(d.Address, slot) })
		if card < 0 || value("simd_count") == 0 || top == "/" && !canOpen("/dev/dri/renderD"+facts["drm_render_minor"]) {
			continue
		}
		gpu := t.Devices[card]
		if id := value("unique_id"); id != 0 {
			gpu.UUID = fmt.Sprintf("GPU-%016x", id)
		}
		gpu.Part = strconv.FormatUint(value("location_id")&7, 10)
		gpus = append(gpus, gpu)
		uses[gpu.Address]++
		uses[gpu.UUID]++
	}
	for i := range gpus {
		if uses[gpus[i].UUID] > 1 { // older drivers give all partitions their card's
			gpus[i].UUID = ""
		}
		if uses[gpus[i].Address] == 1 && gpus[i].Part == "0" {
			gpus[i].Part = ""
		}
	}
	t.Devices = append(slices.DeleteFunc(t.Devices, func(d Device) bool { return d.Vendor == AMD }), gpus...)
}

// ReadMIG replaces the cards that MIG divides with their instances. Only the driver's library
// knows their UUIDs, which nvidia-smi -L prints:
//
//	GPU 0: A100-SXM4-40GB (UUID: GPU-5d5ba0d6-d33d-2b2c-524d-9e3d8d2b8a77)
//	  MIG 3g.20gb Device 0: (UUID: MIG-c6d4f1ef-42e4-5de3-91c7-45d71c87eb3f)
func (t *Topology) ReadMIG(run func(args ...string) []byte) {
	if !slices.ContainsFunc(t.Devices, func(d Device) bool { return d.Divided }) {
		return
	}
	instances, card := map[string][]string{}, ""
	for line := range strings.Lines(string(run("nvidia-smi", "-L"))) {
		_, uuid, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), ")"), "(UUID: ")
		if strings.HasPrefix(uuid, "MIG-") {
			instances[card] = append(instances[card], uuid)
		} else {
			card = uuid
		}
	}
	var devices []Device
	for _, d := range t.Devices {
		if !d.Divided || instances[d.UUID] == nil {
			devices = append(devices, d)
			continue
		}
		for i, uuid := range instances[d.UUID] {
			d.UUID, d.Part, d.Divided = uuid, strconv.Itoa(i), false
			devices = append(devices, d)
		}
	}
	t.Devices = devices
}

// canOpen tells which GPUs a container or a cgroup hides: sysfs shows them
// all, while the vendors' libraries number only the rest. Opening one would
// wake it, which can take seconds. NVIDIA's files appear on first use, so where
// there are none at all, nothing is hidden.
func canOpen(device string) bool {
	err := unix.Access(device, unix.R_OK|unix.W_OK)
	if errors.Is(err, os.ErrNotExist) && strings.HasPrefix(device, "/dev/nvidia") && device != "/dev/nvidia" {
		return unix.Access("/dev/nvidiactl", unix.F_OK) != nil
	}
	return err == nil
}
