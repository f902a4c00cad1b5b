package launcher

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// host is a place that ranks may run, however often it was mentioned.
type host struct {
	machines.Host
	id    int // in rankmap's terms
	agent int // its number in the fleet, or -1 until it is dialled

	hello    *wire.Hello
	hardware *rankmap.Host
	twin     *host // an earlier host that turned out to be the same one
	hasJob   bool
	worlds   int // how many it has been told of
	live     int // ranks that have not ended
	used     bool
	gone     bool

	// slotsAreCores marks a bare name in Open MPI's dialect.
	slotsAreCores bool
	// share narrows its CPUs to those of the slots that a pool gave us.
	share func(*topology.Topology) topology.Set
}

// roster is every host that has been named, and the lists that name them.
type roster struct {
	request    *cmdline.Request
	allocation *machines.Allocation
	hosts      []*host
	byKey      map[machines.Host]*host
	warnings   []string
}

func newRoster(request *cmdline.Request) (r *roster, err error) {
	r = &roster{request: request, byKey: map[machines.Host]*host{}}
	r.allocation, err = machines.FindAllocation(request.BatchSystem)
	return r, err
}

// access fills in the launcher: in an allocation, the batch system's own.
func (r *roster) access() wire.Access {
	access := r.request.Access
	if r.allocation != nil && (access.Launcher == "" && access.Program == "" || string(access.Launcher) == r.allocation.System) {
		native := wire.Launcher(r.allocation.System)
		if _, err := exec.LookPath(native.Program()); err == nil || access.Launcher == native {
			access.Launcher, access.Allocated = native, map[string]bool{}
			for _, host := range r.allocation.Hosts {
				access.Allocated[strings.ToLower(host.Name)] = true
			}
		}
	}
	access.Launcher = cmp.Or(access.Launcher, wire.LaunchSSH)
	return access
}

// commandLists gives each command its list. Commands with one source share it.
func (r *roster) commandLists() (lists []rankmap.List, commands []rankmap.Command, err error) {
	all := r.request.Commands
	onlyFirstNamesHosts := !slices.ContainsFunc(all[1:], func(c cmdline.Command) bool { return c.Hosts != nil })
	bySource := map[string]int{}
	for _, c := range all {
		if c.Hosts == nil && c.Arch == "" && (onlyFirstNamesHosts || r.request.Machines == nil) {
			c.Hosts = all[0].Hosts
		}
		source := c.Arch
		if c.Hosts != nil {
			source = "/" + fmt.Sprint(c.Hosts)
		} else if r.request.Machines != nil {
			source = ""
		}
		number, known := bySource[source]
		if !known {
			list, err := r.listFor(c)
			if err != nil {
				return nil, nil, err
			}
			number, lists = len(lists), append(lists, list)
			bySource[source] = number
		}
		if lists[number].Implied && c.Soft != nil {
			lists[number].Entries[0].Slots = runtime.NumCPU()
		}
		commands = append(commands, rankmap.Command{Ranks: c.Ranks, List: number, Soft: c.Soft})
	}
	return lists, commands, nil
}

func (r *roster) listFor(c cmdline.Command) (rankmap.List, error) {
	hosts, fromFile, err := r.source(c)
	if err != nil {
		return rankmap.List{}, err
	}
	implied := hosts == nil
	if implied {
		hosts = machines.List{{Name: "localhost", Slots: 1}}
	}
	if r.request.Policy.Rankfile != nil {
		if hosts, err = r.rankfileHosts(hosts); err != nil {
			return rankmap.List{}, err
		}
	}
	list := r.enter(hosts, r.request.OpenMPI && (fromFile || implied))
	list.Implied = implied && r.request.Policy.Rankfile == nil
	return list, nil
}

// source follows the order: -host, a file that was named, a search that was
// asked for, the allocation, ./machines. With none, the list is nil.
func (r *roster) source(c cmdline.Command) (hosts machines.List, fromFile bool, err error) {
	switch request := r.request; {
	case c.Hosts != nil:
		hosts, err = r.described(c.Hosts)
		return hosts, false, err
	case request.Machines != nil:
		hosts = request.Machines
	case r.allocation != nil && request.MachinesPath == "" && c.Arch == "":
		return r.allocation.Hosts, false, nil
	default:
		path, err := machines.Find(request.MachinesPath, c.Arch)
		if path == "" {
			return nil, false, err
		}
		if hosts, err = machines.ReadFile(path); err != nil {
			return nil, true, err
		}
	}
	hosts, err = hosts.Resolve(r.allocated())
	return r.checked(hosts), true, err
}

func (r *roster) allocated() machines.List {
	if r.allocation == nil {
		return nil
	}
	return r.allocation.Hosts
}

// described completes hosts that were picked by name, from the file or else the allocation.
func (r *roster) described(hosts machines.List) (machines.List, error) {
	if r.request.Machines == nil {
		hosts, err := hosts.Resolve(r.allocated())
		return r.checked(hosts).Complete(r.allocated()), err
	}
	file, err := r.request.Machines.Resolve(r.allocated())
	if err == nil {
		hosts, err = hosts.Resolve(file)
	}
	return r.checked(hosts.Complete(file)), err
}

func (r *roster) checked(hosts machines.List) machines.List {
	if r.allocation == nil {
		return hosts
	}
	hosts, outside := r.allocation.Adopt(hosts)
	if outside = slices.DeleteFunc(outside, func(name string) bool { return name == "localhost" }); len(outside) > 0 {
		r.warnings = append(r.warnings, machines.Fold(outside)+": not in the batch allocation")
	}
	return hosts
}

// rankfileHosts returns an entry for each rank.
func (r *roster) rankfileHosts(list machines.List) (machines.List, error) {
	var hosts machines.List
	for rank, line := range r.request.Policy.Rankfile {
		named, err := machines.ParseList(line.Host)
		if err != nil || len(named) != 1 {
			return nil, fmt.Errorf("the rankfile puts rank %d on %q, which is not one host", rank, line.Host)
		}
		hosts = append(hosts, named[0])
	}
	hosts, err := hosts.Resolve(list)
	if err != nil {
		return nil, fmt.Errorf("the rankfile: %w", err)
	}
	hosts = hosts.Complete(list)
	for i := range hosts {
		hosts[i].Slots, hosts[i].MaxSlots = 1, 0
	}
	return hosts, nil
}

// enter numbers the hosts of a list. As Open MPI reads a file, the lines of one
// host are joined, and a lone bare name has a slot for each core.
func (r *roster) enter(hosts machines.List, asOpenMPI bool) (list rankmap.List) {
	if r.request.Policy.SkipLocal {
		dialer := transport.NewDialer(r.request.Access, nil)
		hosts = slices.DeleteFunc(slices.Clone(hosts), func(h machines.Host) bool { return dialer.IsThisHost(context.Background(), h) })
	}
	asOpenMPI = asOpenMPI && r.request.Policy.Spread != rankmap.OnePerEntry
	list.Entries = make([]rankmap.Entry, 0, len(hosts))
	entryOf := map[*host]int{}
	for _, mention := range hosts {
		h := r.byKey[mention.Key()]
		if h == nil {
			h = &host{Host: mention, id: len(r.hosts), agent: -1}
			r.hosts, r.byKey[mention.Key()] = append(r.hosts, h), h
		}
		h.NetName, h.Binding = cmp.Or(h.NetName, mention.NetName), cmp.Or(h.Binding, mention.Binding)
		if i, again := entryOf[h]; again {
			list.Entries[i].Slots += mention.Slots
			list.Entries[i].MaxSlots += mention.MaxSlots
			list.Entries[i].Counted, h.slotsAreCores = true, false
			continue
		}
		if asOpenMPI {
			entryOf[h], h.slotsAreCores = len(list.Entries), !mention.Counted
		}
		list.Entries = append(list.Entries, rankmap.Entry{Host: h.id, Slots: mention.Slots, Counted: mention.Counted, MaxSlots: mention.MaxSlots})
	}
	return list
}

// policy is the job's, with the host's own binding if its line has one.
func (h *host) policy(p rankmap.Policy) *rankmap.Policy {
	if h.Binding != "" {
		_ = p.SetBindTo(h.Binding) // it was checked when it was read
	}
	return &p
}

// name is what messages call the host.
func (h *host) name() string {
	if h.Name == "localhost" && h.hello != nil {
		return h.hello.Hostname
	}
	return h.Name
}

// netName is what other hosts call it.
func (h *host) netName() string {
	if address, err := netip.ParseAddr(h.Name); err == nil && address.IsLoopback() && h.hello != nil && h.hello.Local {
		return cmp.Or(h.NetName, h.hello.Hostname)
	}
	return cmp.Or(h.NetName, h.name())
}

func foldNames(hosts []*host) string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.name()
	}
	return machines.Fold(names)
}

// grievances gathers hosts by what went wrong, so that one cause makes one message.
type grievances struct {
	causes []string
	hosts  map[string][]*host
}

func (g *grievances) add(h *host, cause string) {
	if g.hosts == nil {
		g.hosts = map[string][]*host{}
	}
	if g.hosts[cause] == nil {
		g.causes = append(g.causes, cause)
	}
	g.hosts[cause] = append(g.hosts[cause], h)
}

// take returns the messages, and forgets them.
func (g *grievances) take() (messages []string) {
	for _, cause := range g.causes {
		messages = append(messages, foldNames(g.hosts[cause])+": "+cause)
	}
	*g = grievances{}
	return messages
}
