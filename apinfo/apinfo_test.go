package apinfo

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"reflect"
	"testing"
)

func sample(t testing.TB, version int) (*Job, []byte) {
	job := &Job{
		Version: version, Commands: []Command{{3, 2, 1}, {2, 1, 1}},
		Ranks: []Rank{{0, 0, 0}, {1, 0, 0}, {0, 0, 1}, {1, 1, 1}, {0, 1, 2}},
		Nodes: []Node{NewNode("nid000012"), NewNode("nid000013"), NewNode("login")},
	}
	file, err := job.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return job, file
}

// The sums are those of the files that a C program with Cray's structures writes.
func TestEncodeMatchesTheStructures(t *testing.T) {
	for version, want := range map[int]string{1: "7bb027e577be142f", 5: "bca85bac09c56d55"} {
		job, file := sample(t, version)
		if got := fmt.Sprintf("%x", sha256.Sum256(file))[:16]; got != want {
			t.Errorf("version %d has the sum %s, not %s", version, got, want)
		}
		if back, err := Decode(bytes.NewReader(file)); err != nil || !reflect.DeepEqual(back, job) {
			t.Errorf("version %d reads back as %+v, %v", version, back, err)
		}
	}
}

func TestDecodeRefusesDamage(t *testing.T) {
	_, file := sample(t, 5)
	damaged := [][]byte{append(bytes.Clone(file), 0)}
	for size := range file {
		damaged = append(damaged, file[:size])
	}
	// The version, size, a record size, an offset, a count, a command's ranks, and each field of a rank.
	for _, at := range []int{0, 8, 40, 73, 82, 160, 184, 188, 192} {
		damaged = append(damaged, bytes.Clone(file))
		damaged[len(damaged)-1][at] += 9
	}
	for i, bad := range damaged {
		if _, err := Decode(bytes.NewReader(bad)); err == nil {
			t.Errorf("damage %d went unnoticed", i)
		}
	}
}

func FuzzDecode(f *testing.F) {
	_, file := sample(f, 5)
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		if job, err := Decode(bytes.NewReader(file)); err == nil {
			again, _ := job.Encode()
			if back, err := Decode(bytes.NewReader(again)); err != nil || !reflect.DeepEqual(back.Ranks, job.Ranks) {
				t.Fatalf("%+v does not survive: %v", job, err)
			}
		}
	})
}
