package pmi

// A rank may be a script that runs several MPI programs in turn. If one of them ends
// without finalizing, its peers would wait for ever, and the next would meet the
// wrong ones. A PMIx connection ends with its program. The socket of PMI-1 and PMI-2
// stays open in the script, so there we go by the process that sent the init.

// Programs is what a Host needs of its agent for that.
type Programs interface {
	// AwaitExit reports whether a process of a rank ended before cancel was closed.
	AwaitExit(p Proc, pid int, cancel <-chan struct{}) bool
	// Disconnected says that a rank's program has ended without finalizing. It must not block.
	Disconnected(Proc)
	// Refused says that the rank has then started another, which will get no answer.
	Refused(Proc)
	// TellOfDead has a program of PMI-1 or PMI-2 ask who has died.
	TellOfDead(pid int)
}

// admit records the init of a program, with its pid if it speaks PMI-1 or PMI-2. It
// reports whether to answer.
func (c *Client) admit(pid int) bool {
	h := c.host
	h.mu.Lock()
	earlier := c.program
	h.mu.Unlock()
	if earlier != 0 && earlier != pid {
		now := make(chan struct{})
		close(now)
		c.watch(earlier, now) // we may not have heard of its end yet
	}

	h.mu.Lock()
	refused, isNew := c.disconnected, c.program == 0 && pid != 0
	if !refused {
		c.stage = Running
	}
	if !refused && isNew {
		c.program = pid
		go c.watch(pid, c.gone)
	}
	h.mu.Unlock()
	if refused {
		h.config.Programs.Refused(c.proc)
	}
	return !refused
}

func (c *Client) watch(pid int, cancel <-chan struct{}) {
	if c.host.config.Programs.AwaitExit(c.proc, pid, cancel) {
		c.host.mu.Lock()
		defer c.host.mu.Unlock()
		if c.program == pid {
			c.disconnect()
		}
	}
}

// disconnect takes a program that ended early. The caller holds host.mu.
func (c *Client) disconnect() {
	if !c.left && !c.aborted && !c.disconnected {
		c.disconnected = true
		c.host.config.Programs.Disconnected(c.proc)
		c.host.excuse(c)
	}
}
