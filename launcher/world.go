package launcher

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/streams"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// world is ranks that have been told to start.
type world struct {
	*wire.World
	index    rankmap.Index
	call     *pmi.Call // the spawn to answer once they have
	starting int       // hosts
	warnings grievances
	ended    []bool
	statuses []syscall.WaitStatus
}

func (j *job) start(l *launch, p *plan) error {
	numbers := make([]int, len(j.roster.hosts))
	for _, h := range j.agents {
		numbers[h.id] = h.agent
	}
	m := j.describeWorld(l, p, p.layout.Renumber(numbers))
	w := &world{World: m, index: m.Layout.Index(), call: l.call}
	w.ended, w.statuses = make([]bool, w.index.Size()), make([]syscall.WaitStatus, w.index.Size())
	if j.console.HasFiles() {
		for rank := range m.Layout.Ranks() {
			if err := j.console.Create(streams.Origin{Proc: pmi.Proc{World: m.ID, Rank: rank.Rank}, Host: rank.Host, HostName: m.Names[rank.Host]}); err != nil {
				return statusError{err, wire.StatusFailure}
			}
		}
	}
	readers := j.routeInput(w)

	j.giveJob(j.agents)
	j.catchUp()
	j.sendBindings(p)
	for number, count := range m.Layout.Counts() {
		if h := j.agents[number]; count > 0 {
			h.live, h.used = h.live+count, true
			w.starting++
		}
	}
	j.worlds, j.live = append(j.worlds, w), j.live+w.index.Size()
	j.root.AddWorld(m.Layout)
	j.stopper()
	if m.ID == 0 {
		j.offerStatistics()
		j.chargePool()
	}
	j.catchUp()
	if readers != nil {
		j.input = streams.Forward(readers, func(m *wire.Input) { j.fleet.Send(readers, m) }, func(err error) {
			j.post(func() { j.fail(wire.StatusFailure, "cannot read stdin: "+err.Error()) })
		})
	}
	return nil
}

// catchUp tells agents of the worlds that they have not heard of.
func (j *job) catchUp() {
	for id, w := range j.worlds {
		behind := slices.DeleteFunc(j.working(), func(number int) bool { return j.agents[number].worlds > id })
		for _, number := range behind {
			j.agents[number].worlds++
		}
		j.fleet.Send(behind, w.World)
	}
}

func (j *job) sendBindings(p *plan) {
	alike := map[*rankmap.Placement][]int{}
	for id, placement := range p.bindings {
		alike[placement] = append(alike[placement], j.roster.hosts[id].agent)
	}
	for placement, numbers := range alike {
		j.fleet.Send(numbers, &wire.Bindings{ByLocalRank: placement.Bindings})
	}
}

func (j *job) describeWorld(l *launch, p *plan, layout rankmap.Layout) *wire.World {
	id := len(j.worlds)
	m := &wire.World{
		// Open MPI 5 takes the number after the @ as half of its job id.
		World:    pmi.World{ID: id, Name: "gompiexec-" + j.secret + "@" + strconv.Itoa(id+1), Layout: layout},
		Commands: p.commands, Env: j.Env, CPUsPerRank: max(l.policy.CPUsPerRank, l.policy.Bind.Count),
		Input: wire.InputRoute{Rank: wire.NoRank},
		APID:  strconv.FormatUint(1<<63|rand.Uint64(), 16), Secret: 1 | rand.Uint64(), ControlPorts: j.controlPorts(len(p.commands) + 1),
	}
	for _, h := range j.agents {
		m.Hosts, m.Names = append(m.Hosts, h.netName()), append(m.Names, h.name())
	}
	if j.MemoryKinds != "" {
		m.Preput = []pmi.Pair{{Key: "PMI_mpi_memory_alloc_kinds", Value: j.MemoryKinds}}
	}
	if l.call != nil {
		m.Parent, m.Preput, m.Universe = &l.call.From, append(m.Preput, l.call.Spawn.Preput...), j.worlds[0].Universe
		return m
	}
	if l.lists[0].Implied {
		p.slots = max(p.slots, runtime.NumCPU())
	}
	m.Universe = cmp.Or(j.Universe, max(p.slots, layout.Size()))
	return m
}

// controlPorts picks ports for Cray PMI that nothing listens on, on any host.
// They lie below the ephemeral range.
func (j *job) controlPorts(count int) string {
	const first, blockSize, blocks = 20000, 16, 750
	busy := map[int]bool{}
	for _, h := range j.agents {
		for _, port := range cmp.Or(h.hello, &wire.Hello{}).BusyPorts {
			if port >= first {
				busy[(int(port)-first)/blockSize] = true
			}
		}
	}
	block := rand.N(blocks)
	// A concurrent job's ranks may not be listening yet, but its launcher holds a name.
	for tries := 0; len(j.agents) > 1 && tries < blocks; tries, block = tries+1, (block+1)%blocks {
		if busy[block] {
			continue
		}
		if claim, err := sockets.Listen("ports/" + strconv.Itoa(block)); err == nil {
			j.portClaims = append(j.portClaims, claim)
			break
		}
	}
	ports := make([]string, min(count, blockSize))
	for i := range ports {
		ports[i] = strconv.Itoa(first + block*blockSize + i)
	}
	return strings.Join(ports, ",")
}

// routeInput returns the hosts that we have to send stdin to. A local rank gets
// the file itself, so that a "while read" loop around us keeps what it leaves.
func (j *job) routeInput(w *world) (readers []int) {
	if w.ID > 0 || j.InputRank == wire.NoRank {
		return nil
	}
	if w.Input.Rank = j.InputRank; j.InputRank == wire.AllRanks {
		return w.Layout.Hosts()
	}
	number := w.index.At(j.InputRank).Host
	if w.Input.Direct = j.agents[number].hello.Local && !streams.InputIsTerminal(); w.Input.Direct {
		return nil
	}
	return []int{number}
}

func (j *job) started(h *host, m *wire.Started) {
	w := j.worlds[m.World]
	for _, warning := range m.Warnings {
		w.warnings.add(h, warning)
	}
	if w.starting--; w.starting > 0 {
		return
	}
	for _, warning := range w.warnings.take() {
		j.console.Say(warning)
	}
	if w.call != nil {
		j.root.Reply(&pmi.Reply{ID: w.call.ID, To: w.call.From, World: w.ID})
	}
}

// describe starts a sentence about a rank, as in "rank 3 on node2 (./app)".
func (j *job) describe(p pmi.Proc) string {
	w := j.worlds[p.World]
	rank := w.index.At(p.Rank)
	spawned := ""
	if p.World > 0 {
		spawned = fmt.Sprintf(" of spawn %d", p.World)
	}
	return fmt.Sprintf("rank %d%s on %s (%s)", p.Rank, spawned, w.Names[rank.Host], w.Commands[rank.App].Args[0])
}
