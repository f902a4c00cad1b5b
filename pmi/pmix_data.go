package pmi

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"gompiexec/pmi/bfrops"
)

// Ranks that stand for more or less than one rank.
const (
	wholeWorld = 0xfffffffe
	anyRank    = 0xffffffff
)

// commit replaces what the rank has stored: each commit repeats all its puts.
func (r pmixRequest) commit() error {
	const localScope = 1
	var local, remote []byte
	for r.More() {
		scope := r.One().Byte()
		r.One().Byte() // the kind of buffer
		if blob := r.Bytes(); scope == localScope {
			local = append(local, blob...)
		} else {
			remote = append(remote, blob...)
		}
	}
	if r.Err() != nil {
		return r.Err()
	}
	r.host.mu.Lock()
	err := r.host.spend(len(local) + len(remote) - len(r.localBlob) - len(r.remoteBlob))
	if err == nil {
		r.localBlob, r.remoteBlob = local, remote
		select {
		case <-r.committed:
		default:
			close(r.committed)
		}
	}
	r.host.mu.Unlock()
	if err == nil {
		r.reply(statusOK.reply())
	}
	return err
}

// getData replies with all that the reader may see of a rank. The client keeps
// that, and looks for the key itself.
func (r pmixRequest) getData(refresh bool) error {
	target := bfrops.Proc{Namespace: r.One().Text(), Rank: r.One().Uint32()}
	var options bfrops.Infos
	var key string
	if !refresh {
		if options = r.Infos(); r.More() {
			key = r.One().Text()
		}
	}
	w := r.host.worldNamed(target.Namespace)
	switch {
	case r.Err() != nil:
		return r.Err()
	case w == nil, target.Rank >= wholeWorld && (w == r.world || refresh):
		return statusNotFound
	case target.Rank >= wholeWorld:
		target.Rank = wholeWorld
		r.reply(statusOK.reply().One().Bytes(bfrops.Buffer{}.One().Proc(target).KeyValues(r.host.worldKeys(w)...)))
		return nil
	case int(target.Rank) >= w.index.Size():
		return statusNotFound
	}

	rank := int(target.Rank)
	expiry, cancel := timeout(options)
	answer := func(blob []byte) {
		defer cancel()
		switch {
		case refresh:
			r.reply(append(statusOK.reply(), blob...))
		case blob == nil && expiry.Err() != nil:
			r.reply(statusTimeout.reply())
		default:
			r.reply(statusOK.reply().One().Bytes(append(bfrops.Buffer{}.One().Proc(target).KeyValues(r.host.rankKeys(w, rank)...), blob...)))
		}
	}
	owner := w.client(rank, r.host.config.Number)
	r.host.mu.Lock()
	blob := w.blobs[rank]
	if owner != nil {
		blob = owner.localBlob
	}
	r.host.mu.Unlock()

	// A request that waits for the owner's commit is all there is to direct modex.
	switch {
	case options.Flag("pmix.immediate"), strings.HasPrefix(key, "pmix"), refresh && owner != nil, !refresh && holds(blob, key):
		answer(blob)
		return nil
	case owner != nil:
		return r.hold(func() {
			local, _ := owner.awaitCommit(expiry.Done())
			answer(local)
		})
	}
	return r.call(&Call{Fetch: &Proc{w.ID, rank}}, expiry.Done(), func(reply *Reply) {
		if reply.Blob != nil && w.blobs != nil {
			r.host.mu.Lock()
			w.blobs[rank] = reply.Blob
			r.host.mu.Unlock()
		}
		answer(reply.Blob)
	})
}

// holds reports whether committed data has the key. Any data has the key "".
func holds(blob []byte, key string) bool {
	for d := bfrops.NewDecoder(blob); d.More(); {
		if key == "" || d.KeyValue().Key == key {
			return true
		}
	}
	return false
}

func timeout(options bfrops.Infos) (context.Context, context.CancelFunc) {
	if seconds := int32(options.Number("pmix.timeout")); seconds > 0 {
		return context.WithTimeout(context.Background(), time.Duration(seconds)*time.Second)
	}
	return context.Background(), func() {}
}

// collective serves the commands that are a fence with more to its reply.
func (r pmixRequest) collective(command byte) error {
	tag := strconv.Itoa(int(command))
	if command == cmdGroupBuild || command == cmdGroupDrop {
		tag += " " + r.One().Text()
	}
	procs, options := r.Procs(), r.Infos()
	if r.Err() != nil {
		return r.Err()
	}
	var members []Span
	var others []*world
	for _, p := range procs {
		w := r.host.worldNamed(p.Namespace)
		switch {
		case w == nil || p.Rank < wholeWorld && int(p.Rank) >= w.index.Size():
			return statusNotFound
		case p.Rank >= wholeWorld:
			members = append(members, w.everyone().Members...)
		default:
			members = append(members, Span{w.ID, int(p.Rank), 1})
		}
		if w != r.world && !slices.Contains(others, w) {
			others = append(others, w)
		}
	}
	if len(procs) == 0 {
		members = r.world.everyone().Members
	}
	if command == cmdFence {
		tag = "" // the same fence as PMI-1's barrier
	}
	f := newFence(tag, members)
	if !f.has(r.proc) {
		return statusBadParameter
	}
	collect := options.Flag("pmix.collect") || command == cmdConnect || command == cmdGroupBuild
	return r.fence(f, collect, func(context uint64) {
		body := statusOK.reply()
		switch command {
		case cmdConnect:
			for _, w := range others {
				body = body.One().Bytes(r.jobInfo(w, false))
			}
		case cmdGroupBuild:
			body = r.appendGroup(body, procs, context)
		}
		r.reply(body)
	})
}

// appendGroup follows the client's library version, not the dialect.
func (s *pmixSession) appendGroup(body bfrops.Buffer, members []bfrops.Proc, context uint64) bfrops.Buffer {
	if slices.Compare(s.version[:], []int{4, 2, 4}) >= 0 {
		body = body.List(len(members))
		for _, member := range members {
			body = body.Proc(member)
		}
	}
	if s.version[0] >= 6 {
		body = body.One().Byte(1) // a context follows
	}
	return body.One().Size(context)
}
