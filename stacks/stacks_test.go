package stacks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gompiexec/testcluster"
)

func stackOf(functions ...string) (s Stack) {
	for _, name := range functions {
		s.Frames = append(s.Frames, Frame{Function: name})
	}
	return s
}

func TestDraw(t *testing.T) {
	var r Report
	for rank := range 8 {
		stack, who := stackOf("main", "solve", "MPI_Barrier"), Member{Rank: rank, Host: "a", PID: 100 + rank, Motion: Still}
		switch rank {
		case 3:
			stack, who.Motion = stackOf("main", "solve", "walk", "walk", "bad\x1bname"), Moving
		case 6, 7:
			stack = stackOf("main", "solve")
		}
		r.Add(stack, who)
	}
	const want = `ranks 0-7 (8), of which moving: 3
  main
  solve
  ├─ rank 3 on a, pid 103, moving  <-- the smallest group
  │    walk (2 times)
  │    bad?name
  ├─ ranks 6-7 (2), still
  └─ ranks 0-2,4-5 (5), still
       MPI_Barrier
`
	if got := r.Draw(false); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTheWayOfMergingChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole Report
		parts := make([]Report, rapid.IntRange(1, 5).Draw(t, "hosts"))
		for rank, calls := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 0, 4), 1, 40).Draw(t, "stacks") {
			whole.Add(stackOf(calls...), Member{Rank: rank})
			parts[rapid.IntRange(0, len(parts)-1).Draw(t, "host")].Add(stackOf(calls...), Member{Rank: rank})
		}
		var merged Report
		for _, part := range parts {
			merged.Merge(part)
		}
		merged.Sort()
		if got, want := merged.Draw(true), whole.Draw(true); got != want {
			t.Fatalf("got\n%swant\n%s", got, want)
		}
	})
}

// mergeMany has hosts of 64 ranks behind 64 relays, and a kind of stack for each 16 ranks.
func mergeMany(ranks int) string {
	var relays [64]Report
	for first := 0; first < ranks; first += 64 {
		var host Report
		for rank := first; rank < first+64; rank++ {
			host.Add(stackOf("main", "step", fmt.Sprint("cell", rank%(ranks/16)), "MPI_Wait"), Member{Rank: rank})
		}
		relays[first/64%len(relays)].Merge(host)
	}
	var all Report
	for _, relay := range relays {
		all.Merge(relay)
	}
	all.Sort()
	return all.Draw(false)
}

func TestManyRanksCostLinearWork(t *testing.T) {
	allocated := func(ranks int) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if tree := mergeMany(ranks); !strings.HasPrefix(tree, fmt.Sprintf("ranks 0-%d ", ranks-1)) || len(tree) > 4096 {
			t.Errorf("the tree has %d bytes, and begins %.60q", len(tree), tree)
		}
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(ranks)
	}
	if few, many := allocated(16384), allocated(262144); many > 1.5*few {
		t.Errorf("a rank costs %.0f bytes among few, and %.0f among many", few, many)
	}
}

func BenchmarkMerge(b *testing.B) {
	for _, ranks := range []int{16384, 65536, 262144} {
		b.Run(fmt.Sprint(ranks), func(b *testing.B) {
			for b.Loop() {
				mergeMany(ranks)
			}
		})
	}
}

func TestNames(t *testing.T) {
	for symbol, want := range map[string]string{
		"_ZN4grid4HaloIdE4takeEi.isra.0": "grid::Halo<double>::take", "__grid_MOD_take": "grid::take", "grid_mp_take_": "grid::take",
		"solve_": "solve", "solve.constprop.0": "solve", "main._omp_fn.0": "main._omp_fn.0", "memcpy@GLIBC_2.2.5": "memcpy", "_start": "_start",
	} {
		if got := readable(symbol); got != want {
			t.Errorf("%s reads as %s, not %s", symbol, got, want)
		}
	}
	library, program := &file{path: "/lib/libmpi_mpifh.so.40"}, &file{path: "/app"}
	for _, symbol := range []string{"MPI_Comm_rank", "PMPI_Comm_rank", "mpi_comm_rank_", "MPI_COMM_RANK", "ompi_comm_rank_f", "mpi_comm_rank_f08_"} {
		if got := mpiCall(library, symbol); got != "MPI_Comm_rank" {
			t.Errorf("%s is taken for %q", symbol, got)
		}
	}
	if calls := []string{mpiCall(program, "mpi_exchange_"), mpiCall(library, "ompi_request_wait"), mpiCall(program, "PMPI_Recv")}; !slices.Equal(calls, []string{"", "", "MPI_Recv"}) {
		t.Errorf("got %q", calls)
	}
}

// Damage anywhere in a program costs frames at most.
func FuzzDamagedFile(f *testing.F) {
	testcluster.Need(f, "gcc")
	path := filepath.Join(f.TempDir(), "shapes")
	if output, err := exec.Command("gcc", "-g", "-O2", "-pthread", "../testdata/stacks/shapes.c", "-o", path).CombinedOutput(); err != nil {
		f.Fatal(err, string(output))
	}
	sound, _ := os.ReadFile(path)
	load := func(contents []byte) *file {
		loaded := &file{path: path, budget: &budget{}}
		loaded.load(strings.NewReader(string(contents)), nil)
		return loaded
	}
	functions := load(sound).symbols
	for offset := 0; offset < len(sound); offset += 61 {
		f.Add(uint(offset), []byte{0xff, 0xff, 0xff, 0x7f})
	}
	f.Fuzz(func(t *testing.T, offset uint, damage []byte) {
		contents := slices.Clone(sound)
		copy(contents[offset%uint(len(sound)):], damage)
		damaged := load(contents)
		for _, function := range functions {
			damaged.rulesAt(function.start)
			frames := damaged.framesAt(function.start, time.Now().Add(time.Minute))
			if last := frames[len(frames)-1]; last.Module != path || last.Function == "" && last.Address != function.start {
				t.Fatalf("%s has become %+v", function.name, frames)
			}
		}
	})
}
