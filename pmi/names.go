package pmi

import "slices"

// What the name table holds at most. A port name is under a kilobyte.
const (
	maxNameBytes      = 16 << 20
	maxWaitingLookups = 1 << 16
)

// nameTable serves publish and lookup for all the worlds of a job.
type nameTable struct {
	reply   func(*Reply)
	names   map[string]published
	bytes   int
	waiting []*Call
}

type published struct {
	Name
	readOnce bool
}

func (p Pair) cost() int { return len(p.Key) + len(p.Value) + entryCost }

func (t *nameTable) handle(call *Call) {
	switch {
	case call.Publish != nil:
		t.reply(&Reply{ID: call.ID, To: call.From, Failed: !t.publish(call)})
		t.waiting = slices.DeleteFunc(t.waiting, t.answerLookup)
	case call.Lookup != nil:
		call.Lookup.Wait = call.Lookup.Wait && len(t.waiting) < maxWaitingLookups
		if !t.answerLookup(call) {
			t.waiting = append(t.waiting, call)
		}
	case call.Withdraw:
		t.waiting = slices.DeleteFunc(t.waiting, func(c *Call) bool { return c.From == call.From && c.ID == call.ID })
	case call.Unpublish != nil:
		t.reply(&Reply{ID: call.ID, To: call.From, Failed: !t.unpublish(call)})
	}
}

func (t *nameTable) publish(call *Call) bool {
	if t.names == nil {
		t.names = map[string]published{}
	}
	for _, pair := range call.Publish.Pairs {
		if _, taken := t.names[pair.Key]; taken || t.bytes+pair.cost() > maxNameBytes {
			return false
		}
		t.names[pair.Key] = published{Name{pair, call.From}, call.Publish.ReadOnce}
		t.bytes += pair.cost()
	}
	return true
}

// answerLookup replies unless the lookup has to wait, and reports whether it did.
func (t *nameTable) answerLookup(call *Call) bool {
	reply := &Reply{ID: call.ID, To: call.From}
	for _, key := range call.Lookup.Keys {
		if name, ok := t.names[key]; ok {
			reply.Found = append(reply.Found, name.Name)
		} else if call.Lookup.Wait {
			return false
		}
	}
	for _, name := range reply.Found {
		if t.names[name.Key].readOnce {
			t.remove(name.Key)
		}
	}
	reply.Failed = len(reply.Found) == 0
	t.reply(reply)
	return true
}

// unpublish removes the keys or, if none is given, all that the caller published.
func (t *nameTable) unpublish(call *Call) bool {
	ok := true
	for _, key := range call.Unpublish.Keys {
		ok = t.remove(key) && ok
	}
	for key, name := range t.names {
		if len(call.Unpublish.Keys) == 0 && name.Owner == call.From {
			t.remove(key)
		}
	}
	return ok
}

func (t *nameTable) remove(key string) bool {
	name, ok := t.names[key]
	if ok {
		delete(t.names, key)
		t.bytes -= name.cost()
	}
	return ok
}
