package testcluster_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// runInstrumented is for a binary that counts coverage and detects races. Every process of it
// reports to the stage, as nobody sees an agent's stderr or its status.
func runInstrumented(stage string, inCluster bool, cover string, run func() int) int {
	reports, seenAs := filepath.Join(stage, "reports"), filepath.Join(stage, "reports")
	if inCluster {
		seenAs = "/run/cluster/work/reports"
	}
	err := errors.Join(os.Mkdir(reports, 0o777), os.Chmod(reports, 0o777),
		os.Setenv("GOCOVERDIR", seenAs), os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+seenAs+"/race"))
	status := run()
	races, _ := filepath.Glob(reports + "/race.*")
	for _, path := range races[:min(len(races), 5)] {
		text, _ := os.ReadFile(path)
		err = errors.Join(err, errors.New(string(text)))
	}
	err = errors.Join(err, mergeCoverage(reports, cover))
	if err != nil {
		fmt.Println(err)
		return 1
	}
	return status
}

// mergeCoverage leaves out the odd file that does not merge: Go can garble the counters of a
// process that exits while its goroutines run.
func mergeCoverage(from, to string) error {
	meta, _ := filepath.Glob(from + "/covmeta.*")
	counters, _ := filepath.Glob(from + "/covcounters.*")
	var merged []string // the counters so far
	var merge func(files []string)
	merge = func(files []string) {
		in, _ := os.MkdirTemp(from, "in")
		out, _ := os.MkdirTemp(from, "out")
		for _, file := range slices.Concat(meta, merged, files) {
			_ = os.Link(file, filepath.Join(in, filepath.Base(file)))
		}
		if exec.Command("go", "tool", "covdata", "merge", "-i", in, "-o", out).Run() == nil {
			merged, _ = filepath.Glob(out + "/covcounters.*")
		} else if len(files) > 1 {
			merge(files[:len(files)/2])
			merge(files[len(files)/2:])
		}
	}
	merge(counters)
	if merged == nil {
		return errors.New("the scripts left no coverage")
	}
	return exec.Command("cp", append(slices.Concat(meta, merged), to)...).Run()
}
