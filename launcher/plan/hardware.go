package plan

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// hardwareTable gives like hosts one description, so that they are placed once.
type hardwareTable struct {
	captured *topology.Topology // stands for every host's, if not nil
	known    map[string]*rankmap.Host
	env      map[string]string // the device variables that ranks get from us
}

func newHardwareTable(request *cmdline.Request, forwarded []string) (*hardwareTable, error) {
	t := &hardwareTable{known: map[string]*rankmap.Host{}, env: rankmap.DeviceEnv(slices.Concat(forwarded, request.Env, request.Commands[0].Env))}
	for _, c := range request.Commands[1:] {
		for name, value := range rankmap.DeviceEnv(c.Env) {
			if c.Policy.GPUsPerRank+c.Policy.NICsPerRank > 0 && value != t.env[name] {
				return nil, fmt.Errorf("%s has a %s of its own, and also asks us for devices\nhint: leave out one of them", c.Args[0], name)
			}
		}
	}
	if root := request.TopologyRoot; root != "" {
		if _, err := os.Stat(root); err != nil {
			return nil, fmt.Errorf("--topology-root: %w", err)
		}
		var err error
		if t.captured, err = topology.Read(root); err != nil {
			return nil, fmt.Errorf("--topology-root: %w\nhint: it takes a directory that holds a copy of /sys", err)
		}
		t.captured.ReadDevices(root)
		t.captured.ReadMIG(process.Output)
	}
	return t, nil
}

// survey has the launcher do all placement from now on. If it needs devices where it did
// not, it forgets what hosts have said.
func (p *Planner) survey(devices bool) {
	if p.Survey != nil && (p.Survey.Devices || !devices) {
		return
	}
	p.Survey = &wire.Survey{Devices: devices, Torch: p.request.Policy.Torch, Ports: p.Access.Ports, Interface: p.request.Interface}
	for _, h := range p.Enlisted {
		h.hardware = nil
	}
}

// Describe takes what a host said of itself.
func (p *Planner) Describe(h *Host, said *wire.Hardware) {
	t := p.hardware
	h.store = said.Store
	hardware := *said.Topology
	if t.captured != nil {
		hardware = *t.captured
		hardware.Allowed = hardware.Online.And(said.Topology.Allowed)
	}
	if h.share != nil {
		hardware.Allowed = h.share(&hardware)
	}
	env := maps.Clone(t.env)
	for name, value := range said.Env {
		if _, ours := env[name]; !ours {
			env[name] = value
		}
	}
	maps.Copy(env, rankmap.DeviceEnv(p.Parts[h.Key()].GPUs))
	key := fmt.Sprint(hardware, env)
	if t.known[key] == nil {
		t.known[key] = &rankmap.Host{Topology: &hardware, Env: env}
	}
	h.hardware = t.known[key]
}
