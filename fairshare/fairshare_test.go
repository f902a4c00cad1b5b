package fairshare

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gompiexec/machines"
)

func TestTree(t *testing.T) {
	tree, err := parseTree("f", strings.NewReader("\ufeffann 2 lab 3 # first\r\n\r\nlab\t1 root 30\r\nben 3 lab 1\r\n"), 10)
	if err != nil {
		t.Fatal(err)
	}
	users := []*Node{tree.User("ann"), tree.User("ben"), tree.User("guest"), tree.User("lab")}
	tree.Root.settle(1)
	if got := fmt.Sprint(users[0].Percentage, users[1].Percentage, users[2].Percentage, users[3].Percentage); got != "0.5625 0.1875 0.125 0.125" {
		t.Errorf("the percentages are %s", got)
	}
	for text, want := range map[string]string{
		"a 1 b 1":                      "f:1: the parent b is not defined",
		"x 1 root 1\na 1 b 1\nb 2 a 1": "f:2: the parents of a go round in a cycle",
		"a 1 root 1\n\na 2 root 1":     "f:3: a is there already",
		"a 1 root many":                "f:1: the shares must be a whole number",
		"a root 1":                     "f:1: a line is",
	} {
		if _, err := parseTree("f", strings.NewReader(text), 10); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestSettingsAndDecay(t *testing.T) {
	s, err := parseSettings("f", strings.NewReader("round_robin: False all\nHalf_Life: 1:30:00\nunknown_shares :\t0\n"))
	if err != nil || s.HalfLife != 90*time.Minute || s.UnknownShares != 0 {
		t.Errorf("got %v, %v", s, err)
	}
	today, err := parseSettings("f", strings.NewReader("fairshare_decay_time: 4:00:00\nfairshare_decay_factor: 0.25\nfairshare_usage_res: cput\nfairshare_entity: egroup"))
	if err != nil || today.HalfLife != 2*time.Hour || len(today.Unheeded) != 1 {
		t.Errorf("today's keys give %v, %v", today, err)
	}
	if _, err := parseSettings("f", strings.NewReader("half_life: 0")); err == nil {
		t.Error("a half-life of 0 was taken")
	}
	then := time.Unix(1e9, 0)
	if got := (Charge{800, then}).decayed(then.Add(3*time.Hour), s.HalfLife); got != 200 {
		t.Errorf("two half-lives leave %v of 800", got)
	}
}

// Two users keep their queues full for a month of simulated time.
func TestSharesDivideTheCPU(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tree, _ := parseTree("f", strings.NewReader("ann 1 root 3\nben 2 root 1"), 10)
	s := &State{HalfLife: 24 * time.Hour, UnknownShares: 10, Hosts: machines.List{{Name: "a", Slots: 8}, {Name: "b", Slots: 8}}, Tree: tree, Charges: map[string][]Charge{"ann": {{}}, "ben": {{}}}}
	start := time.Unix(1e9, 0)
	now, ends, used := start, map[*Job]time.Time{}, map[string]float64{}
	submit := func(user string) {
		s.Jobs = append(s.Jobs, &Job{User: user, Ranks: 1 + random.IntN(12), SlotsPerRank: 1, Queued: now})
	}
	submit("ann")
	submit("ben")
	for now.Sub(start) < 30*24*time.Hour {
		s.settle(now)
		if job, grant := s.next(now); job != nil {
			free := s.Free()
			job.Grant, ends[job] = grant, now.Add(time.Duration(1+random.IntN(30))*time.Minute)
			if submit(job.User); s.Free() != free-job.Slots() {
				t.Fatalf("%v is double-booked", grant)
			}
			continue
		}
		running := slices.DeleteFunc(slices.Clone(s.Jobs), func(j *Job) bool { return j.Grant == nil })
		job := slices.MinFunc(running, func(a, b *Job) int { return ends[a].Compare(ends[b]) })
		now, s.Jobs = ends[job], slices.DeleteFunc(s.Jobs, func(j *Job) bool { return j == job })
		seconds := float64(job.Slots()) * now.Sub(job.Grant.Started).Seconds()
		used[job.User] += seconds
		s.Charges[job.User][0] = Charge{s.Charges[job.User][0].decayed(now, s.HalfLife) + seconds, now}
	}
	if ratio := used["ann"] / used["ben"]; math.Abs(ratio/3-1) > 0.05 {
		t.Errorf("the ratio is %.3f, not 3", ratio)
	} else {
		t.Logf("the ratio is %.3f", ratio)
	}
}

func openPool(t testing.TB, files map[string]string) *Pool {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, strings.Replace(name, "UID", strconv.Itoa(os.Getuid()), 1)), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	pool, err := Open(dir, func(uid int) string { return fmt.Sprint("u", uid) })
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

// These are the files of format 1, which every later version must read. Job b is
// counted in already, and job c was cut short.
func TestFormat1(t *testing.T) {
	me := fmt.Sprint("u", os.Getuid())
	pool := openPool(t, map[string]string{
		"machines":    "a:2",
		"usage.UID.x": fmt.Sprintf(`{"version":1,"seconds":100,"at":"2999-01-01T00:00:00Z","includes":["job.%d.b"]}`, os.Getuid()),
		"job.UID.a":   "gompiexec-job 1 0000000000000020.000 00000032472144000000\n" + `{"ranks":1,"slots_per_rank":1,"program":"x","pid":1,"queued":"2027-01-01T00:00:00Z"}` + "\n" + `{"started":"2027-01-01T00:00:00Z","slots":{"a":[0]}}` + "\n",
		"job.UID.b":   "gompiexec-job 1 0000000000000500.000 00000032472144000000\n",
		"job.UID.c":   "gompiexec-j",
		"imported":    `{"version":1,"charges":{"` + me + `":{"seconds":3,"at":"2999-01-01T00:00:00Z"}}}`,
	})
	check := func(want float64) {
		t.Helper()
		if s, err := pool.Look(); err != nil || len(s.Damaged) > 0 || math.Abs(s.Tree.User(me).Usage-want) > 0.1 || s.Free() != 2 {
			t.Fatalf("got %+v, %v, %v", s, s.Tree.User(me), err)
		}
	}
	check(123)
	claim, err := pool.Join(Request{Ranks: 2, SlotsPerRank: 1})
	if err != nil {
		t.Fatal(err)
	}
	if _, started, err := claim.Try(); !started {
		t.Fatal(err)
	}
	if claim.Charge(7); claim.Leave() != nil {
		t.Fatal("cannot leave")
	}
	check(130)
}

// BenchmarkChoice is one decision among 10,000 users and 1,000 waiting jobs,
// files and all. To give the files their owners, it needs root.
func BenchmarkChoice(b *testing.B) {
	var group strings.Builder
	for user := range 10000 {
		fmt.Fprintf(&group, "u%d %[1]d root %d\n", 1000+user, 1+user%7)
	}
	pool := openPool(b, map[string]string{"machines": "a:1", "resource_group": group.String()})
	claim, err := pool.Join(Request{Ranks: 1, SlotsPerRank: 1})
	if err != nil {
		b.Fatal(err)
	}
	defer claim.file.Close()
	if _, started, err := claim.Try(); !started { // it fills the pool
		b.Fatal(err)
	}
	for uid := 1000; uid < 11000; uid++ {
		path := pool.path(fmt.Sprintf("usage.%d.x", uid))
		if os.WriteFile(path, []byte(`{"version":1,"seconds":100,"at":"2027-01-01T00:00:00Z"}`), 0o644) != nil || os.Chown(path, uid, uid) != nil {
			b.Skip("it needs root")
		}
		if uid <= 2000 {
			if claim, err = pool.Join(Request{Ranks: 1, SlotsPerRank: 1}); err != nil {
				b.Fatal(err)
			}
			defer claim.file.Close()
		}
		if uid < 2000 && (claim.file.Chown(uid, uid) != nil || os.Rename(claim.file.Name(), pool.path(fmt.Sprintf("job.%d.x", uid))) != nil) {
			b.Fatal("cannot give a job away")
		}
	}
	for b.Loop() {
		if standing, _, err := claim.Try(); err != nil || standing.Waiting != 1001 {
			b.Fatal(standing, err)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add("a 1 root 3\nb 2 a 1")
	f.Add("half_life: 1:00")
	f.Add(string(chargeLine(Charge{1, time.Unix(1, 0)})) + `{"ranks":1,"slots_per_rank":1}` + "\n")
	f.Add("ann\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, text string) {
		if tree, err := parseTree("f", strings.NewReader(text), 1); err == nil {
			tree.Root.settle(1)
			if slices.ContainsFunc(tree.Nodes(), func(n *Node) bool { return !(n.Percentage >= 0 && n.Percentage <= 1) }) {
				t.Fatalf("%q gives a percentage out of range", text)
			}
		}
		if s, err := parseSettings("f", strings.NewReader(text)); err == nil && s.HalfLife <= 0 {
			t.Fatalf("%q gives %v", text, s)
		}
		charges, _ := parsePBSUsage(strings.NewReader(text), time.Unix(1, 0))
		if _, charge, err := parseJob([]byte(text)); err == nil && charge.Seconds < 0 || len(charges) > len(text) {
			t.Fatalf("%q gives %v and %v", text, charge, charges)
		}
	})
}

// Only the foremost of a long line have files, and all start in order, whoever leaves or stands aside.
func TestLongLine(t *testing.T) {
	const jobs, leaver, sleeper = 3 * Foremost, Foremost + 4, Foremost + 9
	pool := openPool(t, map[string]string{"machines": "a:1"})
	var claims []*Claim
	for range jobs {
		claim, err := pool.Join(Request{Ranks: 1, SlotsPerRank: 1})
		if err != nil {
			t.Fatal(err)
		}
		claims = append(claims, claim)
	}
	if s, _ := pool.Look(); len(s.Jobs) != Foremost || s.InLine[s.Jobs[0].User] != jobs-Foremost {
		t.Fatalf("%d jobs in the queue, and %v in line", len(s.Jobs), s.InLine)
	}
	_ = claims[leaver].Leave()
	runInOrder := func(claims ...*Claim) {
		for i, claim := range claims {
			for _, c := range slices.Backward(claims[i:]) {
				if _, started, err := c.Try(); err != nil || started != (c == claim) {
					t.Fatalf("at turn %d, ticket %d: started %v, %v", i, c.ticket.number, started, err)
				}
			}
			_ = claim.Leave()
		}
	}
	_ = claims[sleeper].StandAside(func() {
		runInOrder(slices.Concat(claims[:leaver], claims[leaver+1:sleeper], claims[sleeper+1:jobs-2])...)
	})
	runInOrder(claims[sleeper], claims[jobs-2], claims[jobs-1])
}
