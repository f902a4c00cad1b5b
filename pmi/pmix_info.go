package pmi

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gompiexec/pmi/bfrops"
)

// jobInfo describes a world to a client. It holds only this host and its ranks,
// so it does not grow with the job; a client gets other ranks' keys on demand.
// Open MPI needs exactly these integer types.
func (s *pmixSession) jobInfo(w *world, own bool) bfrops.Buffer {
	h := s.host
	info := bfrops.Buffer{}.One().Text(w.Name).KeyValues(h.worldKeys(w)...)
	if xml := h.hardware().XML; own && xml != "" {
		info = info.KeyValues(bfrops.Text("pmix.hwlocxml2", xml))
	}
	if slices.Compare(s.version[:], []int{3, 1, 5}) < 0 { // it knows no keys of a node's
		info = info.KeyValues(h.nodeKeys(w)...)
	}
	return append(info, w.hostInfo()...)
}

func (h *Host) worldKeys(w *world) []bfrops.Info {
	size := w.index.Size()
	return []bfrops.Info{
		bfrops.Uint32("pmix.job.size", size),
		bfrops.Uint32("pmix.max.size", max(size, w.Universe)),
		bfrops.Uint32("pmix.univ.size", max(size, w.Universe)),
		bfrops.Uint32("pmix.job.napps", len(w.Layout.AppSizes())),
		bfrops.Uint32("pmix.num.nodes", len(w.Layout.Hosts())),
		bfrops.Text("pmix.tmpdir", h.config.Dir),
		bfrops.Text("pmix.nsdir", filepath.Join(h.config.Dir, "pmix-"+strconv.Itoa(w.ID))),
		bfrops.True("pmix.tdir.rmclean"),
	}
}

func (h *Host) nodeKeys(w *world) []bfrops.Info {
	if len(w.clients) == 0 {
		return nil
	}
	peers := make([]string, len(w.clients))
	for i, c := range w.clients {
		peers[i] = strconv.Itoa(c.proc.Rank)
	}
	node := []bfrops.Info{
		bfrops.Text("pmix.hname", w.Hosts[h.config.Number]),
		bfrops.Uint32("pmix.nodeid", h.config.Number),
		bfrops.Text("pmix.lpeers", strings.Join(peers, ",")),
		bfrops.Uint32("pmix.local.size", len(peers)),
		bfrops.Rank("pmix.lldr", w.clients[0].proc.Rank),
	}
	// Without this, Open MPI 5 spins and runs 200 times slower. It reacts to
	// the key being there, so it is never sent as false.
	if w.oversubscribed {
		node = append(node, bfrops.True("pmix.ndosub"))
	}
	return node
}

// describeHost encodes the node, apps and ranks of a world on this host.
func (h *Host) describeHost(w *world) bfrops.Buffer {
	if len(w.clients) == 0 {
		return nil
	}
	info := bfrops.Buffer{}.KeyValues(bfrops.Array("pmix.node.arr", h.nodeKeys(w)...))

	appSizes, described := w.Layout.AppSizes(), map[int]bool{}
	for _, c := range w.clients {
		if described[c.rank.App] {
			continue
		}
		described[c.rank.App] = true
		info = info.KeyValues(bfrops.Array("pmix.app.arr",
			bfrops.Uint32("pmix.appnum", c.rank.App),
			bfrops.Uint32("pmix.app.size", appSizes[c.rank.App]),
			bfrops.Text("pmix.app.argv", strings.Join(c.process.Args, " ")),
			bfrops.Text("pmix.wdir", c.process.Dir)))
	}
	for _, c := range w.clients {
		blob := bfrops.Buffer{}.One().Uint32(uint32(c.proc.Rank)).KeyValues(h.rankKeys(w, c.proc.Rank)...)
		info = info.KeyValues(bfrops.Bytes("pmix.pblob", blob))
	}
	return info
}

func (h *Host) rankKeys(w *world, number int) []bfrops.Info {
	rank := w.index.At(number)
	keys := []bfrops.Info{
		bfrops.Text("pmix.hname", w.Hosts[rank.Host]),
		bfrops.Uint32("pmix.nodeid", rank.Host),
		bfrops.Uint32("pmix.appnum", rank.App),
		bfrops.Uint16("pmix.lrank", rank.Local),
	}
	if w.Parent != nil {
		keys = append(keys, bfrops.True("pmix.spawned"), bfrops.ProcInfo("pmix.parent", h.pmixProc(*w.Parent)))
	}
	c := w.client(number, h.config.Number)
	if c == nil {
		return keys
	}
	keys = append(keys, bfrops.Uint16("pmix.nrank", w.nodeRankBase+rank.Local))
	if locality := h.hardware().locality(c.process.CPUs); locality != "" {
		keys = append(keys, bfrops.Text("pmix.locstr", locality))
	}
	if !c.process.CPUs.Empty() {
		keys = append(keys, bfrops.Text("pmix.cpuset", "hwloc:"+c.process.CPUs.String()))
	}
	return keys
}

func (h *Host) pmixProc(p Proc) bfrops.Proc {
	return bfrops.Proc{Namespace: h.world(p.World).Name, Rank: uint32(p.Rank)}
}
