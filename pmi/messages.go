// Package pmi lets the ranks of a job find each other. It is one store of keys,
// fences and names, with PMI-1, PMI-2 and PMIx as thin front ends.
//
// The store has two halves. Each agent has a Host, which serves its own ranks
// and answers their gets. The launcher has the Root, which completes fences and
// keeps the names. They talk through the messages in this file, and the package
// neither carries those nor makes any other system call.
package pmi

import "gompiexec/rankmap"

// World is the ranks of one MPI_COMM_WORLD: the launched ones, or one spawn's.
type World struct {
	ID       int    // 0 for the launched ranks
	Name     string // the KVS name and PMIx namespace, unique among all jobs
	Layout   rankmap.Layout
	Hosts    []string // by host number, as other hosts reach them
	Universe int      // -1 if unlimited
	Parent   *Proc    // the rank that spawned it
	Preput   []Pair
}

// Proc is one rank of one world.
type Proc struct{ World, Rank int }

// Pair is a key and its value.
type Pair struct{ Key, Value string }

// Message passes between a Host and the Root. One field is set.
type Message struct {
	Waiting *Waiting
	Arrival *Arrival
	Release *Release
	Abort   *Abort
	Log     *Log
	Event   *Event
	Call    *Call
	Reply   *Reply
	Dead    []Proc // for the survivors to hear of
}

// Waiting tells the Root that some, but not all, of a host's members are in a
// fence. It lets the Root notice a member that will never come.
type Waiting struct {
	Fence Fence
	Host  int
}

// Arrival tells the Root that all the members on some hosts are in a fence.
type Arrival struct {
	Fence Fence
	Hosts []int
	Data  []Contribution
}

// Release ends a fence, and carries what all its hosts brought.
type Release struct {
	Fence   Fence
	Data    []Contribution
	Context uint64 // a fresh number, for PMIx groups
}

// Contribution is what a rank brings to a fence.
type Contribution struct {
	Proc  Proc
	Pairs []Pair // put through PMI-1 or PMI-2
	Blob  []byte // committed through PMIx for readers on other hosts
}

// Abort reports MPI_Abort.
type Abort struct {
	Proc Proc
	Code int
	Text string
}

// Log is text that an MPI library wants shown once, however many ranks send it.
type Log struct{ Topic, Text string }

// Event is a PMIx event, on its way to the ranks that watch for it.
type Event struct {
	Source    Proc
	Code      int
	OnlyWorld bool
	OnlyHost  bool
	Infos     []byte // still encoded
}

// Call is a rank's request that its own host cannot answer. One of the
// pointers is set. The Root passes a Fetch on to the host that has the data.
type Call struct {
	ID        int
	From      Proc
	Publish   *Publish
	Lookup    *Lookup
	Unpublish *Lookup
	Spawn     *Spawn
	Fetch     *Proc
	// Withdraw takes back the waiting Lookup with this ID, and gets no reply.
	Withdraw bool
}

// Publish adds names.
type Publish struct {
	Pairs    []Pair
	ReadOnce bool
}

// Lookup asks for names.
type Lookup struct {
	Keys []string
	Wait bool
}

// Spawn asks for a new world.
type Spawn struct {
	Commands []SpawnCommand
	Preput   []Pair
}

// SpawnCommand is one program of a new world.
type SpawnCommand struct {
	Args     []string // the program first
	Ranks    int
	Env      []string
	Dir      string
	Path     string
	Hosts    string
	HostFile string
	Hints    []Pair // its other info keys
}

// Reply answers a Call.
type Reply struct {
	ID     int
	To     Proc
	Failed bool
	Found  []Name // of a Lookup
	World  int    // of a Spawn
	Blob   []byte // of a Fetch
}

// Name is a published pair.
type Name struct {
	Pair
	Owner Proc
}

// hint applies one of MPI_Comm_spawn's info keys. Unknown keys are hints too.
func (c *SpawnCommand) hint(key, value string) {
	switch key {
	case "wdir", "pmix.wdir":
		c.Dir = value
	case "path":
		c.Path = value
	case "host", "hosts", "add-host", "pmix.host", "pmix.addhost":
		c.Hosts = value
	case "hostfile", "add-hostfile", "pmix.hostfile", "pmix.addhostfile":
		c.HostFile = value
	default:
		c.Hints = append(c.Hints, Pair{key, value})
	}
}
