package plan

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
)

// This file finds the list of hosts for each command.

// commandLists gives each command its list. Commands with one source share it.
func (p *Planner) commandLists() (lists []rankmap.List, commands []rankmap.Command, err error) {
	all := p.request.Commands
	onlyFirstNamesHosts := !slices.ContainsFunc(all[1:], func(c cmdline.Command) bool { return c.Hosts != nil })
	// Many commands may share one long list, which is spelt out only once.
	bySpelling, byList := map[string]int{}, map[*machines.Host]int{}
	for _, c := range all {
		if c.Hosts == nil && c.Machines == nil && c.Arch == "" && (onlyFirstNamesHosts || p.Machines == nil) {
			c.Hosts = all[0].Hosts
		}
		var last *machines.Host
		if c.Hosts != nil {
			last = &c.Hosts[len(c.Hosts)-1]
		}
		number, known := byList[last]
		if last == nil || !known {
			spelling := p.spelling(c)
			number, known = bySpelling[spelling]
			if !known {
				list, err := p.listFor(c)
				if err != nil {
					return nil, nil, err
				}
				number, lists = len(lists), append(lists, list)
			}
			bySpelling[spelling], byList[last] = number, number
		}
		if lists[number].Implied && c.Soft != nil {
			lists[number].Entries[0].Slots = runtime.NumCPU()
		}
		commands = append(commands, rankmap.Command{Policy: c.Policy, Ranks: c.Ranks, List: number, Soft: c.Soft})
	}
	return lists, commands, nil
}

// spelling is equal for commands whose hosts come from one source.
func (p *Planner) spelling(c cmdline.Command) string {
	switch {
	case c.Hosts != nil:
		return "/" + fmt.Sprint(c.Hosts)
	case c.Machines != nil && !slices.Equal(c.Machines, p.Machines):
		return "//" + fmt.Sprint(c.Machines)
	case p.Machines != nil:
		return ""
	}
	return c.Arch
}

func (p *Planner) listFor(c cmdline.Command) (rankmap.List, error) {
	hosts, fromFile, err := p.source(c)
	if err != nil {
		return rankmap.List{}, err
	}
	implied := hosts == nil
	if implied {
		hosts = machines.List{{Name: "localhost", Slots: 1}}
	}
	if p.request.Singleton != 0 && !implied {
		hosts = thisHostFirst(hosts)
	}
	if p.request.Policy.Rankfile != nil {
		if hosts, err = p.rankfileHosts(hosts); err != nil {
			return rankmap.List{}, err
		}
	}
	p.mentioned = append(p.mentioned, hosts...)
	list := p.enter(p.withoutThisHost(p.apply(hosts)), (p.request.OpenMPI || p.request.Policy.ThreadsAsCPUs) && (fromFile || implied))
	for _, entry := range list.Entries {
		p.named[entry.Host].slotsAreGPUs = c.Policy.Torch && c.Ranks == 0 && c.Policy.PerHost == 0 && !entry.Counted
	}
	list.Implied = implied && p.request.Policy.Rankfile == nil
	return list, nil
}

// thisHostFirst is for a singleton, whose rank has to be where it is.
func thisHostFirst(hosts machines.List) machines.List {
	own, _ := os.Hostname()
	i := slices.IndexFunc(hosts, func(h machines.Host) bool {
		return h.Slots > 0 && (h.Name == "localhost" || sameShortName(h.Name, own))
	})
	if i < 0 {
		return append(machines.List{{Name: "localhost", Slots: 1}}, hosts...)
	}
	return slices.Concat(hosts[i:], hosts[:i])
}

// source follows the order: -host, a file that was named, a search that was
// asked for, the allocation, a default file, ./machines. With none, the list is nil.
func (p *Planner) source(c cmdline.Command) (hosts machines.List, fromFile bool, err error) {
	switch request := p.request; {
	case c.Hosts != nil:
		hosts, err = p.described(c.Hosts)
		for i := range hosts {
			// A bare name is one slot, as in Hydra and Open MPI, so -n 2 -host a,b uses both.
			hosts[i].Slots, hosts[i].Counted = c.Hosts[i].Slots, c.Hosts[i].Counted
		}
		return hosts, false, err
	case c.Machines != nil:
		hosts = c.Machines
	case p.Machines != nil:
		hosts = p.Machines
	case p.unreadAllocation != nil && request.MachinesPath == "" && c.Arch == "" && request.Policy.Rankfile == nil:
		return nil, false, p.unreadAllocation
	case p.allocation != nil && request.MachinesPath == "" && c.Arch == "":
		return p.allocation.Hosts, false, nil
	case request.DefaultMachines != nil && request.MachinesPath == "" && c.Arch == "":
		hosts = request.DefaultMachines
	default:
		path, err := machines.Find(request.MachinesPath, c.Arch)
		if path == "" {
			return nil, false, err
		}
		if hosts, err = machines.ReadFile(path); err != nil {
			return nil, true, err
		}
	}
	hosts, err = hosts.Resolve(p.allocated())
	return p.checked(hosts), true, err
}

func (p *Planner) allocated() machines.List {
	if p.allocation == nil {
		return nil
	}
	return p.allocation.Hosts
}

// described completes hosts that were picked by name, from the file or else the allocation.
func (p *Planner) described(hosts machines.List) (machines.List, error) {
	if p.Machines == nil {
		hosts, err := hosts.Resolve(p.allocated())
		return p.checked(hosts).Complete(p.allocated()), err
	}
	file, err := p.Machines.Resolve(p.allocated())
	if err == nil {
		hosts, err = hosts.Resolve(file)
	}
	return p.checked(hosts.Complete(file)), err
}

func (p *Planner) checked(hosts machines.List) machines.List {
	if p.allocation == nil {
		return hosts
	}
	hosts, outside := p.allocation.Adopt(hosts)
	if outside = slices.DeleteFunc(outside, func(name string) bool { return name == "localhost" }); len(outside) > 0 {
		p.Warnings = append(p.Warnings, machines.Fold(outside)+": not in the batch allocation")
	}
	return hosts
}

// rankfileHosts returns an entry for each rank.
func (p *Planner) rankfileHosts(list machines.List) (machines.List, error) {
	var hosts machines.List
	for rank, line := range p.request.Policy.Rankfile {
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

func (p *Planner) withoutThisHost(hosts machines.List) machines.List {
	if !p.request.Policy.SkipLocal {
		return hosts
	}
	return slices.DeleteFunc(slices.Clone(hosts), p.IsThisHost)
}

// enter numbers the hosts of a list. As Open MPI reads a file, the lines of one
// host are joined, and a lone bare name has a slot for each core.
func (p *Planner) enter(hosts machines.List, asOpenMPI bool) (list rankmap.List) {
	asOpenMPI = asOpenMPI && p.request.Policy.Spread != rankmap.OnePerEntry
	list.Entries = make([]rankmap.Entry, 0, len(hosts))
	entryOf := map[*Host]int{}
	for _, mention := range hosts {
		h := p.byKey[mention.Key()]
		if h == nil {
			h = &Host{Host: mention, number: len(p.named)}
			h.bindsByDefault = p.Access.Batch == string(wire.LaunchLSF) && p.Machines == nil
			if p.Access.Batch == string(wire.LaunchSlurm) {
				_, h.isSlurmsName = p.allocation.Components[strings.ToLower(h.Name)]
			}
			p.named, p.byKey[mention.Key()] = append(p.named, h), h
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
		list.Entries = append(list.Entries, rankmap.Entry{Host: h.number, Slots: mention.Slots, Counted: mention.Counted, MaxSlots: mention.MaxSlots})
	}
	return list
}
