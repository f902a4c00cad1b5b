package plan

import (
	"cmp"
	"net/netip"
	"strings"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// Host is a place that ranks may run, however often it was mentioned.
type Host struct {
	machines.Host
	ID    wire.HostID // once a launch has wanted it
	Hello *wire.Hello // once it has answered
	Lost  bool

	number   int // in rankmap's terms, which never leave this package
	enlisted bool
	hardware *rankmap.Host
	twin     *Host // an earlier host that turned out to be the same one
	// isSlurmsName marks a name that may mean nothing to any other program.
	isSlurmsName   bool
	bindsByDefault bool
	// slotsAreCores marks a bare name in Open MPI's dialect.
	slotsAreCores bool
	// slotsAreGPUs marks one with --torch and no number of ranks.
	slotsAreGPUs bool
	store        netip.AddrPort // for PyTorch
	// share narrows its CPUs to those of the slots that a pool gave us.
	share func(*topology.Topology) topology.Set
}

// Topology returns nil until the host has been described.
func (h *Host) Topology() *topology.Topology {
	if h.hardware == nil {
		return nil
	}
	return h.hardware.Topology
}

// policy is a command's, with the host's own binding if its line has one. That of a batch
// system yields to the user's choice.
func (h *Host) policy(p *rankmap.Policy) *rankmap.Policy {
	if h.Binding == "" || h.bindsByDefault && p.ChoosesCPUs() {
		return p
	}
	own := *p
	_ = own.SetBindTo(h.Binding) // it was checked when it was read
	return &own
}

// Label is what messages call the host.
func (h *Host) Label() string {
	if h.Name == "localhost" && h.Hello != nil {
		return h.Hello.Hostname
	}
	return h.Name
}

// Address is what other hosts call it.
func (h *Host) Address() string {
	if address, err := netip.ParseAddr(h.Name); err == nil && address.IsLoopback() && h.Hello != nil && h.Hello.Local {
		return cmp.Or(h.NetName, h.Hello.Hostname)
	}
	if h.isSlurmsName && h.Hello != nil && !sameShortName(h.Name, h.Hello.Hostname) {
		return cmp.Or(h.NetName, h.Hello.Hostname)
	}
	return cmp.Or(h.NetName, h.Label())
}

func sameShortName(a, b string) bool {
	a, _, _ = strings.Cut(a, ".")
	b, _, _ = strings.Cut(b, ".")
	return strings.EqualFold(a, b)
}

// Fold names hosts briefly.
func Fold(hosts []*Host) string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Label()
	}
	return machines.Fold(names)
}

// Causes gathers hosts by what went wrong, so that one cause makes one message.
type Causes struct {
	causes []string
	hosts  map[string][]*Host
}

// Add adds a host.
func (c *Causes) Add(h *Host, cause string) {
	if c.hosts == nil {
		c.hosts = map[string][]*Host{}
	}
	if c.hosts[cause] == nil {
		c.causes = append(c.causes, cause)
	}
	c.hosts[cause] = append(c.hosts[cause], h)
}

// Take returns the messages, and forgets them.
func (c *Causes) Take() (messages []string) {
	for _, cause := range c.causes {
		messages = append(messages, Fold(c.hosts[cause])+": "+cause)
	}
	*c = Causes{}
	return messages
}

// Any reports whether Take has anything to return.
func (c *Causes) Any() bool { return c.causes != nil }
