package testcluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Test is what this package needs of a test.
type Test interface {
	Skip(...any)
	Fatal(...any)
}

// Need skips a test that lacks a program, or the cluster. In CI the test fails.
func Need(t Test, program string) {
	why := ""
	if program == "cluster" && !Inside() {
		why = "the test cluster needs root, openssh-server, iproute2 and procps"
	} else if _, err := exec.LookPath(program); err != nil {
		why = program + " is missing; testcluster/install installs it"
	}
	if why != "" && os.Getenv("CI") != "" {
		t.Fatal(why)
	} else if why != "" {
		t.Skip(why)
	}
}

// CapturePath returns the path of a file among the captures of real machines,
// which come from the hwloc project and are not part of this one.
func CapturePath(name string) string {
	return filepath.Join(os.Getenv("GOMPIEXEC_TEST_CAPTURES"), name)
}

// Captures unpacks the captures, and returns their roots by name. Without any,
// it skips the test.
func Captures(t interface {
	Test
	TempDir() string
}) map[string]string {
	roots := map[string]string{}
	archives, _ := filepath.Glob(CapturePath("*.tar.bz2"))
	if len(archives) == 0 {
		t.Skip("GOMPIEXEC_TEST_CAPTURES names no directory of captures")
	}
	for _, archive := range archives {
		root := t.TempDir()
		if output, err := exec.Command("tar", "-xf", archive, "-C", root, "--strip-components=1").CombinedOutput(); err != nil {
			t.Fatal(err, string(output))
		}
		roots[strings.TrimSuffix(filepath.Base(archive), ".tar.bz2")] = root
	}
	return roots
}
