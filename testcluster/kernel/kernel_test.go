// Package kernel_test runs the scripts of testdata/kernel, each on a machine that the script
// named vm boots for it.
package kernel_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"gompiexec/testcluster"
)

func TestOnARealKernel(t *testing.T) {
	testcluster.Need(t, "qemu-system-x86_64")
	testcluster.Need(t, "qemu-aarch64-static")
	if _, err := os.Stat(testcluster.Prefix("vm/initrd")); err != nil || os.Getuid() != 0 {
		testcluster.Lack(t, "the emulated machine needs root, and testcluster/install")
	}
	stage, err := testcluster.Stage("../..", nil)
	t.Cleanup(func() { _ = os.RemoveAll(stage) })
	if err != nil {
		t.Fatal(err)
	}
	runAll(t, [][]string{
		{"make", "-s", "-C", "../..", "BIN=" + stage + "/bin", stage + "/bin/gompiexec-linux-arm64"},
		{"env", "CGO_ENABLED=0", "GOARCH=arm64", "go", "build", "-o", stage + "/bin/rank-arm64", "../../testdata/rank"},
		{"cp", "../cluster", stage},
	})
	vm, _ := filepath.Abs("../vm")
	scripts, _ := filepath.Glob(stage + "/testdata/kernel/*.sh")
	for _, script := range scripts {
		name := filepath.Base(script)
		t.Run(name, func(t *testing.T) {
			run := exec.Command(vm, "run", "bash", "testdata/lib.sh", "testdata/kernel/"+name)
			run.Dir, run.Env = stage, append(os.Environ(), "PATH="+stage+"/bin:/usr/bin:/usr/sbin")
			if name == "arm64.sh" || name == "mounts.sh" { // long, and in need of no second CPU
				t.Parallel()
				run.Env = append(run.Env, "VM_CPUS=1")
			}
			if output, err := run.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

// The program is built to sign its return addresses, as Fedora's and Ubuntu's are.
func TestStacksOnArm64(t *testing.T) {
	testcluster.Need(t, "qemu-system-aarch64")
	testcluster.Need(t, "aarch64-linux-gnu-gcc")
	if _, err := os.Stat(testcluster.Prefix("vm-arm64/kernel")); err != nil {
		testcluster.Lack(t, "the emulated machine needs testcluster/install")
	}
	stage := t.TempDir()
	vm, _ := filepath.Abs("../vm-arm64")
	runAll(t, [][]string{
		{"env", "GOARCH=arm64", "make", "-s", "-C", "../..", "BIN=" + stage + "/bin", "build"},
		{"cp", "-r", "../../testdata", stage},
		{"aarch64-linux-gnu-gcc", "-g", "-O2", "-fomit-frame-pointer", "-mbranch-protection=standard", "../../testdata/stacks/shapes.c", "-o", stage + "/shapes"},
		{"env", "-C", stage, vm, "run", "bash", "testdata/lib.sh", "testdata/stacks/shapes.sh", "./shapes"},
	})
}

func runAll(t *testing.T, commands [][]string) {
	for _, command := range commands {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", command, err, output)
		}
	}
}
