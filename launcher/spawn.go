package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"gompiexec/machines"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// spawn queues MPI_Comm_spawn's request. Spawns take turns, so that each sees
// which slots the last one left.
func (j *job) spawn(call *pmi.Call) {
	if j.finishing || j.interrupted {
		return
	}
	if j.queue = append(j.queue, &launch{roster: j.roster, policy: rankmap.ForSpawn(j.Policy), call: call}); len(j.queue) == 1 {
		j.beginSpawn()
	}
}

func (j *job) beginSpawn() {
	for ; len(j.queue) > 0; j.queue = j.queue[1:] {
		l := j.queue[0]
		err := j.readSpawn(l)
		var hosts []*host
		if err == nil {
			hosts, err = l.wanted()
		}
		if err == nil {
			j.reach(hosts)
			return
		}
		j.launchFailed(l, err)
	}
	j.finishIfIdle()
}

// launchFailed ends the job, unless the launch was a spawn: its caller may have a way out.
func (j *job) launchFailed(l *launch, err error) {
	if l.call == nil {
		j.fail(statusOf(err), err.Error())
		return
	}
	j.console.Say(fmt.Sprintf("%s cannot spawn: %v", j.describe(l.call.From), err))
	j.root.Reply(&pmi.Reply{ID: l.call.ID, To: l.call.From, Failed: true})
}

func (j *job) readSpawn(l *launch) error {
	parent := j.worlds[l.call.From.World]
	model := parent.Commands[parent.index.At(l.call.From.Rank).App]
	if len(l.call.Spawn.Commands) == 0 {
		return errors.New("it names no program")
	}
	bySource := map[string]int{}
	for _, c := range l.call.Spawn.Commands {
		if c.Ranks < 1 || c.Ranks > rankmap.MaxRanks {
			return fmt.Errorf("it asks for %d ranks", c.Ranks)
		}
		command := model
		command.Args, command.PerRank, command.Path = c.Args, false, cmp.Or(c.Path, model.Path)
		command.Env = slices.Concat(model.Env, c.Env)
		if c.Dir != "" {
			if command.Dir, command.DirIsGiven = c.Dir, true; !filepath.IsAbs(c.Dir) {
				command.Dir = filepath.Join(model.Dir, c.Dir)
			}
		}
		source := c.Hosts + "\x00" + c.HostFile
		if _, known := bySource[source]; !known {
			list, err := j.spawnList(c, model.Dir)
			if err != nil {
				return err
			}
			bySource[source], l.lists = len(l.lists), append(l.lists, list)
		}
		l.commands, l.sizes = append(l.commands, command), append(l.sizes, rankmap.Command{Ranks: c.Ranks, List: bySource[source]})
	}
	return nil
}

// spawnList is the free slots of the hosts that were hinted at, or else of the
// job's, and then all their slots again.
func (j *job) spawnList(c pmi.SpawnCommand, dir string) (list rankmap.List, err error) {
	var hinted machines.List
	switch {
	case j.claim != nil && (c.Hosts != "" || c.HostFile != ""):
		return list, errors.New("a job in a pool stays on the slots that it was given")
	case c.Hosts != "":
		hinted, err = machines.ParseList(c.Hosts)
	case c.HostFile != "" && filepath.IsAbs(c.HostFile):
		hinted, err = machines.ReadFile(c.HostFile)
	case c.HostFile != "":
		hinted, err = machines.ReadFile(filepath.Join(dir, c.HostFile))
	default:
		for _, original := range j.first.allLists {
			list.Entries, list.Implied = append(list.Entries, original.Entries...), original.Implied
		}
	}
	if hinted != nil {
		hinted, err = j.roster.described(j.byKnownNames(hinted))
		list = j.roster.enter(hinted, false)
	}
	list.Entries = slices.DeleteFunc(list.Entries, func(e rankmap.Entry) bool { return j.roster.hosts[e.Host].gone && hinted == nil })

	var free []rankmap.Entry
	busy := map[int]int{}
	for _, entry := range list.Entries {
		if _, seen := busy[entry.Host]; !seen {
			busy[entry.Host] = j.roster.hosts[entry.Host].live
		}
		taken := min(entry.Slots, busy[entry.Host])
		busy[entry.Host] -= taken
		entry.Slots -= taken
		free = append(free, entry)
	}
	if j.Policy.Oversubscribe == rankmap.Refuse {
		list.Entries = nil
	}
	list.Entries = append(free, list.Entries...)
	return list, err
}

// byKnownNames lets a hint name a host as MPI_Get_processor_name does.
func (j *job) byKnownNames(hinted machines.List) machines.List {
	for i := range hinted {
		for _, h := range j.agents {
			if !h.gone && h.twin == nil && h.hello != nil && slices.ContainsFunc([]string{h.Name, h.netName(), h.hello.Hostname},
				func(name string) bool { return strings.EqualFold(name, hinted[i].Name) }) {
				hinted[i].Name, hinted[i].Login, hinted[i].Port = h.Name, h.Login, h.Port
				break
			}
		}
	}
	return hinted
}
