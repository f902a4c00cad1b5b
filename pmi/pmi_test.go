package pmi

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gompiexec/pmi/bfrops"
	"gompiexec/rankmap"
)

func TestMappingSaysWhereEachRankIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		period := rapid.SliceOfN(rapid.IntRange(0, 23), 1, 12).Draw(t, "period")
		var layout rankmap.Layout
		for i := range rapid.IntRange(1, 400).Draw(t, "runs") {
			layout = layout.Append(rankmap.Run{Host: period[i%len(period)] % 8, Count: 1 + period[i%len(period)]/8})
		}
		mapping := processMapping(layout)
		if mapping == "" {
			return
		}
		var policy rankmap.Policy
		if err := policy.SetRankmap(mapping); err != nil || len(mapping) > maxMapping {
			t.Fatalf("%s: %v", mapping, err)
		}
		told, hosts := policy.HostOrder.Index(), layout.Hosts()
		for rank := range layout.Ranks() {
			if hosts[told.At(rank.Rank%told.Size()).Host] != rank.Host {
				t.Fatalf("%s misplaces rank %d", mapping, rank.Rank)
			}
		}
	})
	var roundRobin rankmap.Layout
	for i := range 1001 {
		roundRobin = roundRobin.Append(rankmap.Run{Host: i % 4, Count: 1})
	}
	if got := processMapping(roundRobin); got != "(vector,(0,4,1))" {
		t.Errorf("round robin is %q", got)
	}
}

func TestUnescapedRequests(t *testing.T) {
	if got, want := parseWords("cmd=x  service=a b value=segments=9"), (fields{{"cmd", "x"}, {"service", "a b"}, {"value", "segments=9"}}); !slices.Equal(got, want) {
		t.Errorf("PMI-1 gives %q", got)
	}
	if got, want := parseFields("cmd=x;a=y;z;b=1;;2;"), (fields{{"cmd", "x"}, {"a", "y;z"}, {"b", "1;2"}}); !slices.Equal(got, want) {
		t.Errorf("PMI-2 gives %q", got)
	}
}

func TestRootNoticesADeserter(t *testing.T) {
	for _, keepGoing := range []bool{false, true} {
		releases := 0
		root := NewRoot(func([]int, Message) { releases++ }, keepGoing)
		root.AddWorld(rankmap.Layout{{Host: 0, Count: 2}, {Host: 1, Count: 1}})
		if root.Leave(Proc{0, 2}) {
			t.Error("nobody waits yet")
		}
		if deserter := root.Handle(Message{Arrival: &Arrival{Fence: newFence("", []Span{{0, 1, 1}, {0, 0, 1}}), Hosts: []int{0}}}); deserter != nil || releases != 1 {
			t.Errorf("a fence without the rank gives %v and %d releases", deserter, releases)
		}
		deserter := root.Handle(Message{Arrival: &Arrival{Fence: newFence("", []Span{{0, 0, 3}}), Hosts: []int{0}}})
		if deserter == nil || deserter.Rank != 2 || (releases == 2) != keepGoing {
			t.Errorf("keep going %v: a fence with the rank gives %v and %d releases", keepGoing, deserter, releases)
		}
	}
}

func TestAWaitIsWithdrawn(t *testing.T) {
	dead, publisher, reader := Proc{0, 0}, Proc{0, 1}, Proc{0, 2}
	for how, withdraw := range map[string]func(*Root){
		"by its host": func(r *Root) { r.Handle(Message{Call: &Call{ID: 1, From: dead, Withdraw: true}}) },
		"by its end":  func(r *Root) { r.Leave(dead) },
	} {
		var last *Reply
		root := NewRoot(func(_ []int, m Message) { last = m.Reply }, true)
		root.AddWorld(rankmap.Layout{{Count: 3}})
		root.Handle(Message{Call: &Call{ID: 1, From: dead, Lookup: &Lookup{Keys: []string{"k"}, Wait: true}}})
		withdraw(root)
		root.Handle(Message{Call: &Call{ID: 2, From: publisher, Publish: &Publish{Pairs: []Pair{{"k", "v"}}, ReadOnce: true}}})
		root.Handle(Message{Call: &Call{ID: 3, From: reader, Lookup: &Lookup{Keys: []string{"k"}}}})
		if last.To != reader || len(last.Found) != 1 {
			t.Errorf("%s: the live reader gets %+v", how, last)
		}
	}
}

// converse serves one of two local ranks until its requests end.
func converse(t *testing.T, serve func(*Client)) {
	host := NewHost(Config{Send: func(Message) {}, Dir: t.TempDir(), Leftover: func(string, bool) {}, Joined: func() {},
		Hardware: func() Hardware { return Hardware{} }})
	client := host.AddWorld(World{Name: "w", Layout: rankmap.Layout{{Count: 2}, {Host: 1, Count: 1}}, Hosts: []string{"a", "b"}}, make([]Process, 2), false)[0]
	serve(client)
	if client.Leave(); host.room < 0 {
		t.Fatal("the store is overdrawn")
	}
}

func FuzzPMI1And2(f *testing.F) {
	f.Add("cmd=init pmi_version=1\ncmd=put kvsname=w key=k value=v\ncmd=barrier_in\ncmd=get kvsname=w key=PMI_process_mapping\n")
	f.Add("mcmd=spawn\nnprocs=1\nexecname=x\ntotspawns=1\nspawnssofar=1\narg1=a\nendcmd\ncmd=abort exitcode=1\n")
	f.Add("cmd=init pmi_version=2\n    13cmd=fullinit;    26cmd=kvs-put;key=k;value=v;    28cmd=spawn;subcmd=x;argv0=;;;")
	f.Fuzz(func(t *testing.T, requests string) {
		converse(t, func(c *Client) {
			c.Converse(struct {
				io.Reader
				io.Writer
			}{strings.NewReader(requests), io.Discard})
		})
	})
}

func FuzzPMIx(f *testing.F) {
	command := func(code byte) bfrops.Buffer { return bfrops.Buffer{}.One().Byte(code) }
	f.Add([]byte(command(cmdInit)))
	f.Add([]byte(command(cmdGet).One().Text("w").One().Uint32(1).Infos(bfrops.Array("a", bfrops.True("b"))).One().Text("k")))
	f.Add([]byte(command(cmdFence).List(1).Proc(bfrops.Proc{Namespace: "w", Rank: wholeWorld}).Infos()))
	f.Add([]byte(command(cmdCommit).One().Byte(2).One().Byte(1).Bytes(bfrops.Buffer{}.KeyValues(bfrops.Text("k", "v")))))
	f.Fuzz(func(t *testing.T, body []byte) {
		converse(t, func(c *Client) {
			header := binary.BigEndian.AppendUint32(make([]byte, 8), uint32(len(body)))
			(&pmixSession{Client: c, out: &replier{w: io.Discard}}).serve(bytes.NewReader(slices.Concat(header, make([]byte, 4), body)))
			c.host.handshake(bytes.NewBuffer(slices.Concat(binary.NativeEndian.AppendUint32(make([]byte, 8), uint32(len(body))), make([]byte, 4), body)))
		})
	})
}
