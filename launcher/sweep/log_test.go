package sweep

import (
	"os"
	"path/filepath"
	"testing"
)

// This is format 1, which every later version must read.
const format1 = `{"version":1,"line":2,"command":["-n","2","a b"],"repeat":1,"hosts":["n1"],"status":0,` +
	`"started":"2027-01-01T00:00:00Z","wall_seconds":1.5,"cpu_seconds":3,"peak_rss_bytes":4096}` + "\n"

func openText(t *testing.T, text string) (*Log, error) {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return OpenLog(path)
}

func TestFormat1(t *testing.T) {
	log, err := openText(t, format1)
	if err != nil {
		t.Fatal(err)
	}
	meet := log.Reading()
	for wanted := range 3 {
		if repeat, hasSucceeded := meet([]string{"-n", "2", "a b"}); repeat != wanted || hasSucceeded != (wanted == 1) {
			t.Errorf("line %d is repeat %d, and has succeeded: %v", wanted, repeat, hasSucceeded)
		}
	}
}

// Whatever log opens, a record that is added to it is found again.
func FuzzLog(f *testing.F) {
	f.Add(format1, "x")
	f.Add(format1+format1[:40], "\xff")
	f.Fuzz(func(t *testing.T, text, word string) {
		log, err := openText(t, text)
		if err != nil {
			return
		}
		if err := log.Append(Record{Command: []string{word}}); err != nil || log.file.Close() != nil {
			t.Fatal(err)
		}
		if log, err = OpenLog(log.file.Name()); err != nil {
			t.Fatal(err)
		}
		defer log.file.Close()
		if _, hasSucceeded := log.Reading()([]string{word}); !hasSucceeded {
			t.Error("the record is lost")
		}
	})
}
