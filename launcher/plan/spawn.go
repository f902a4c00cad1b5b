package plan

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// Hints is the hosts that each command of a spawn names, or nil where it names none.
type Hints []machines.List

// HasHints reports whether a spawn needs ReadHints.
func HasHints(spawn *pmi.Spawn) bool {
	return slices.ContainsFunc(spawn.Commands, func(c pmi.SpawnCommand) bool { return c.Hosts != "" || c.HostFile != "" })
}

// ReadHints takes the directory of the rank that spawns. Any goroutine may call it.
func (p *Planner) ReadHints(spawn *pmi.Spawn, dir string) (hints Hints, err error) {
	if p.Shares != nil {
		return nil, errors.New("a job in a pool or a sweep stays on the slots that it was given")
	}
	for _, c := range spawn.Commands {
		var hosts machines.List
		switch {
		case c.Hosts != "":
			hosts, err = machines.ParseList(c.Hosts)
		case filepath.IsAbs(c.HostFile):
			hosts, err = machines.ReadFile(c.HostFile)
		case c.HostFile != "":
			hosts, err = machines.ReadFile(filepath.Join(dir, c.HostFile))
		}
		if err != nil {
			return nil, err
		}
		hints = append(hints, p.withoutThisHost(hosts))
	}
	return hints, nil
}

// Spawn returns the launch for MPI_Comm_spawn, whose commands are like the caller's model.
func (p *Planner) Spawn(spawn *pmi.Spawn, caller pmi.Proc, model wire.Command, hints Hints) (*Launch, error) {
	if len(spawn.Commands) == 0 {
		return nil, errors.New("it names no program")
	}
	l := &Launch{Planner: p, isSpawn: true}
	inherited := rankmap.ForSpawn(*p.policyOfRank(caller))
	bySource := map[string]int{}
	for i, c := range spawn.Commands {
		if c.Ranks < 1 || c.Ranks > rankmap.MaxRanks {
			return nil, fmt.Errorf("it asks for %d ranks", c.Ranks)
		}
		command := model
		command.Args, command.PerRank, command.Path = c.Args, false, cmp.Or(c.Path, model.Path)
		command.Env = slices.Concat(model.Env, c.Env)
		if c.Dir != "" {
			command.Dir, command.DirIsGiven = c.Dir, true
			if !filepath.IsAbs(c.Dir) {
				command.Dir = filepath.Join(model.Dir, c.Dir)
			}
		}
		source := c.Hosts + "\x00" + c.HostFile
		if _, known := bySource[source]; !known {
			var hinted machines.List
			if hints != nil {
				hinted = hints[i]
			}
			list, err := p.spawnList(hinted)
			if err != nil {
				return nil, err
			}
			bySource[source], l.lists = len(l.lists), append(l.lists, list)
		}
		policy, err := cmdline.SpawnPolicy(inherited, c.Hints)
		if err != nil {
			return nil, err
		}
		if i > 0 && reflect.DeepEqual(policy, l.sizes[i-1].Policy) {
			policy = l.sizes[i-1].Policy
		}
		l.commands, l.sizes = append(l.commands, command), append(l.sizes, rankmap.Command{Policy: policy, Ranks: c.Ranks, List: bySource[source]})
	}
	l.surveyIfNeeded()
	if p.Survey == nil {
		return l, nil
	}
	return l, p.openHardwareTable()
}

// spawnList is the free slots of the hosts that were hinted at, or else of the
// job's, and then all their slots again.
func (p *Planner) spawnList(hinted machines.List) (list rankmap.List, err error) {
	if hinted != nil {
		hinted, err = p.described(p.byKnownNames(hinted))
		list = p.enter(hinted, false)
	} else {
		for _, original := range p.firstLists {
			list.Entries, list.Implied = append(list.Entries, original.Entries...), original.Implied
		}
		list.Entries = slices.DeleteFunc(list.Entries, func(e rankmap.Entry) bool { return p.named[e.Host].Lost })
	}

	var free []rankmap.Entry
	counted := map[wire.HostID]int{}
	for _, entry := range list.Entries {
		if h := p.named[entry.Host]; h.enlisted {
			id := cmp.Or(h.twin, h).ID
			taken := min(entry.Slots, p.slots[id]-counted[id])
			counted[id] += taken
			entry.Slots -= taken
		}
		free = append(free, entry)
	}
	if p.request.Policy.Oversubscribe == rankmap.Refuse {
		list.Entries = nil
	}
	list.Entries = append(free, list.Entries...)
	return list, err
}

// byKnownNames lets a hint name a host as MPI_Get_processor_name does.
func (p *Planner) byKnownNames(hinted machines.List) machines.List {
	for i := range hinted {
		for _, h := range p.Enlisted {
			if !h.Lost && h.twin == nil && h.Hello != nil && slices.ContainsFunc([]string{h.Name, h.Address(), h.Hello.Hostname},
				func(name string) bool { return strings.EqualFold(name, hinted[i].Name) }) {
				hinted[i].Name, hinted[i].Login, hinted[i].Port = h.Name, h.Login, h.Port
				break
			}
		}
	}
	return hinted
}
