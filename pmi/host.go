package pmi

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"

	"gompiexec/pmi/bfrops"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// What the ranks of a host may store in it. Real libraries put a few
// kilobytes for each rank.
const (
	storeBase    = 8 << 20
	storePerRank = 64 << 10
	entryCost    = 128 // what a map entry costs beyond its bytes
)

var errStoreFull = errors.New("store_full")

// Config is what a Host needs of its agent.
type Config struct {
	Number    int           // of this host in the layouts
	Send      func(Message) // to the Root; must not block
	KeepGoing bool          // fences go on without the ranks that have left
	Dir       string        // a private directory that goes with the job
	// Leftover names a file or directory to remove however the job ends.
	Leftover func(path string, recursive bool)
	// Joined is called at a world's first PMI-1 or PMI-2 init, before its answer.
	Joined   func()
	Programs Programs
	// Hardware is called at most once, when a rank first asks.
	Hardware func() Hardware
}

// Host is one host's half of the store.
type Host struct {
	config   Config
	hardware func() Hardware

	mu        sync.Mutex
	worlds    []*world       // by ID
	named     map[string]int // their IDs
	withRanks map[int]*world // those that have ranks here, until they are retired
	nodeRanks int            // that there have been here
	rounds    map[string][]*round
	calls     map[int]chan *Reply
	lastCall  int
	dead      []Proc
	room      int // bytes that ranks may still store
}

type world struct {
	World
	index   rankmap.Index
	clients []*Client // by local rank
	// nodeRankBase counts this host's ranks in earlier worlds.
	nodeRankBase int
	mapping      func() string
	hostInfo     func() bfrops.Buffer
	joined       sync.Once

	oversubscribed bool // this host has more ranks than CPUs

	// Guarded by Host.mu.
	keys      map[string]string
	blobs     map[int][]byte // of ranks on other hosts
	nodeAttrs map[string]string
	attrPut   chan struct{} // closed and replaced at each put
}

// NewHost returns a Host with no worlds.
func NewHost(config Config) *Host {
	h := &Host{config: config, rounds: map[string][]*round{}, calls: map[int]chan *Reply{}, room: storeBase}
	h.hardware, h.named, h.withRanks = sync.OnceValue(config.Hardware), map[string]int{}, map[int]*world{}
	return h
}

// Process is what a rank may be told of itself.
type Process struct {
	Args []string
	Dir  string
	CPUs topology.Set // empty if unbound
}

// AddWorld adds the next world, whether or not it has ranks on this host.
// Given its processes here by local rank, it returns a Client for each.
func (h *Host) AddWorld(described World, processes []Process, oversubscribed bool) []*Client {
	w := &world{
		World: described, index: described.Layout.Index(), oversubscribed: oversubscribed, attrPut: make(chan struct{}),
		keys: map[string]string{}, blobs: map[int][]byte{}, nodeAttrs: map[string]string{},
	}
	w.mapping = sync.OnceValue(func() string { return processMapping(w.Layout) })
	w.hostInfo = sync.OnceValue(func() bfrops.Buffer { return h.describeHost(w) })
	for _, pair := range w.Preput {
		w.keys[pair.Key] = pair.Value
	}
	for i, rank := range w.Layout.On(h.config.Number) {
		w.clients = append(w.clients, &Client{
			host: h, world: w, proc: Proc{w.ID, rank.Rank}, rank: rank, process: processes[i],
			gone: make(chan struct{}), committed: make(chan struct{}),
		})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	w.nodeRankBase, h.nodeRanks = h.nodeRanks, h.nodeRanks+len(w.clients)
	h.room += storePerRank * len(w.clients)
	h.worlds, h.named[w.Name] = append(h.worlds, w), w.ID
	if len(w.clients) > 0 {
		h.withRanks[w.ID] = w
	}
	return w.clients
}

// Retire drops the data of a world whose ranks have all ended. Others may still name it.
func (h *Host) Retire(id int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.worlds[id]
	kept := old.World
	kept.Preput = nil
	h.worlds[id] = &world{World: kept, index: old.index, mapping: func() string { return "" }, hostInfo: func() bfrops.Buffer { return nil }}
	delete(h.withRanks, id)
}

// Handle takes a message from the Root. It does not block.
func (h *Host) Handle(m Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case m.Release != nil:
		h.release(m.Release)
	case m.Reply != nil:
		if replied := h.calls[m.Reply.ID]; replied != nil {
			delete(h.calls, m.Reply.ID)
			replied <- m.Reply
		}
	case m.Call != nil:
		owner := h.worlds[m.Call.Fetch.World].client(m.Call.Fetch.Rank, h.config.Number)
		go func() {
			_, remote := owner.awaitCommit(nil)
			h.config.Send(Message{Reply: &Reply{ID: m.Call.ID, To: m.Call.From, Blob: remote}})
		}()
	case m.Event != nil:
		h.deliver(m.Event)
	case m.Dead != nil:
		h.bury(m.Dead)
	}
}

func (h *Host) worldNamed(name string) *world {
	h.mu.Lock()
	defer h.mu.Unlock()
	if id, found := h.named[name]; found {
		return h.worlds[id]
	}
	return nil
}

func (h *Host) world(id int) *world {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.worlds[id]
}

// client returns the client of a rank, or nil if it is on another host or retired.
func (w *world) client(rank, host int) *Client {
	if found := w.index.At(rank); found.Host == host && w.clients != nil {
		return w.clients[found.Local]
	}
	return nil
}

func (w *world) everyone() Fence { return Fence{Members: []Span{{w.ID, 0, w.index.Size()}}} }

// spend takes room in the store, or gives it back. The caller holds h.mu.
func (h *Host) spend(bytes int) error {
	if bytes > h.room {
		return errStoreFull
	}
	h.room -= bytes
	return nil
}

// set stores a pair, if there is room. The caller holds h.mu.
func (h *Host) set(table map[string]string, key, value string) error {
	cost := len(key) + len(value) + entryCost
	if old, ok := table[key]; ok {
		cost = len(value) - len(old)
	}
	if err := h.spend(cost); err != nil {
		return err
	}
	table[key] = value
	return nil
}

// noteSharedMemory names the files that MPICH 5 leaves in /dev/shm if it is
// killed. Their names hold a hash of the KVS name; from 5.1, of that and a count.
func (h *Host) noteSharedMemory(w *world) {
	node := slices.Index(w.Layout.Hosts(), h.config.Number)
	for _, name := range []string{w.Name, w.Name + "-0", w.Name + "-1"} {
		hash := fnv.New32a()
		hash.Write([]byte(name))
		for _, kind := range []string{"shm", "vci"} {
			h.config.Leftover(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, hash.Sum32(), node), false)
		}
	}
}
