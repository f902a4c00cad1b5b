package pmi

import (
	"errors"
	"sync/atomic"

	"gompiexec/rankmap"
)

// maxHeld bounds the requests that one rank may have waiting for an answer.
const maxHeld = 1024

var errTooManyHeld = errors.New("too_many_requests")

// Client is one rank's view of the store, whichever protocol it speaks.
type Client struct {
	host    *Host
	world   *world
	proc    Proc
	rank    rankmap.Rank
	process Process

	held      atomic.Int32
	gone      chan struct{} // closed by Leave
	committed chan struct{} // closed at the first PMIx commit

	// Guarded by host.mu.
	stage        Stage
	left         bool
	fences       int             // rounds that it waits in
	unsent       map[string]bool // keys put since its last fence
	localBlob    []byte
	remoteBlob   []byte
	sessions     []*pmixSession
	program      int // the pid that speaks PMI-1 or PMI-2, from its init to its finalize
	aborted      bool
	disconnected bool
}

// Stage is how far a rank has come in its use of PMI.
type Stage int

// The stages. A rank may go from Finalized back to Running.
const (
	NotStarted Stage = iota
	Running
	InFence
	Finalized
)

func (s Stage) String() string {
	return [...]string{"before MPI_Init", "running", "in a fence", "finalized"}[s]
}

// Stage returns where the rank stands now.
func (c *Client) Stage() Stage {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if c.fences > 0 {
		return InFence
	}
	return c.stage
}

func (c *Client) setStage(stage Stage) {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	c.stage, c.program = stage, 0
}

// Leave records that the rank's process has ended, once all that it sent
// through PMIx has been read. It returns the rank's last stage.
func (c *Client) Leave() Stage {
	h := c.host
	h.mu.Lock()
	c.left = true
	sessions := c.sessions
	h.mu.Unlock()
	for _, session := range sessions {
		session.conn.Drain()
	}
	close(c.gone)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.excuse(c)
	return c.stage
}

func (c *Client) put(key, value string) error {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	if err := c.host.set(c.world.keys, key, value); err != nil {
		return err
	}
	if c.unsent == nil {
		c.unsent = map[string]bool{}
	}
	c.unsent[key] = true
	return nil
}

// get answers at once from this host: the last fence brought every key here.
func (c *Client) get(w *world, key string) (string, bool) {
	var value string
	switch key {
	case "PMI_process_mapping":
		value = w.mapping()
	case deadKey:
		return c.host.deadList(w), true
	case "PMI_hwloc_xmlfile":
		if file := c.host.hardware().XMLFile; file != nil {
			value = file()
		}
	}
	if value != "" {
		return value, true
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	value, found := w.keys[key]
	return value, found
}

func (c *Client) putNodeAttr(key, value string) error {
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	close(c.world.attrPut)
	c.world.attrPut = make(chan struct{})
	return c.host.set(c.world.nodeAttrs, key, value)
}

func (c *Client) nodeAttr(key string, wait bool) (string, bool) {
	for {
		c.host.mu.Lock()
		value, found := c.world.nodeAttrs[key]
		put := c.world.attrPut
		c.host.mu.Unlock()
		if found || !wait || !c.await(put) {
			return value, found
		}
	}
}

// hold runs a request that may wait, so that the connection is still read:
// an abort can come from a rank that is in a fence.
func (c *Client) hold(request func()) error {
	if c.held.Add(1) > maxHeld {
		c.held.Add(-1)
		return errTooManyHeld
	}
	go func() {
		defer c.held.Add(-1)
		request()
	}()
	return nil
}

// fence enters a fence now, and calls released when it ends.
func (c *Client) fence(f Fence, collect bool, released func(context uint64)) error {
	if c.held.Load() >= maxHeld {
		return errTooManyHeld
	}
	r := c.enter(f, collect)
	return c.hold(func() {
		if c.await(r.released) {
			released(r.context)
		}
	})
}

// await reports whether the event came before the rank left.
func (c *Client) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-c.gone:
		return false
	}
}

// call asks the Root, and passes the reply to answered. If expired is closed
// first, the reply is a failure.
func (c *Client) call(call *Call, expired <-chan struct{}, answered func(*Reply)) error {
	h := c.host
	return c.hold(func() {
		replied := make(chan *Reply, 1)
		h.mu.Lock()
		h.lastCall++
		call.ID, call.From = h.lastCall, c.proc
		h.calls[call.ID] = replied
		h.mu.Unlock()
		h.config.Send(Message{Call: call})
		select {
		case reply := <-replied:
			answered(reply)
			return
		case <-expired:
			answered(&Reply{Failed: true})
		case <-c.gone:
		}
		h.mu.Lock()
		delete(h.calls, call.ID)
		h.mu.Unlock()
		if call.Lookup != nil { // or it would take a name that is to be read once
			h.config.Send(Message{Call: &Call{ID: call.ID, From: c.proc, Withdraw: true}})
		}
	})
}

func (c *Client) abort(code int, text string) {
	const maxText = 4096
	c.host.mu.Lock()
	c.aborted = true
	c.host.mu.Unlock()
	c.host.config.Send(Message{Abort: &Abort{c.proc, code, text[:min(len(text), maxText)]}})
}

// awaitCommit waits until the rank has committed or left, or expired is closed.
func (c *Client) awaitCommit(expired <-chan struct{}) (local, remote []byte) {
	select {
	case <-c.committed:
	case <-c.gone:
	case <-expired:
	}
	c.host.mu.Lock()
	defer c.host.mu.Unlock()
	return c.localBlob, c.remoteBlob
}
