package main

import (
	"os"
	"strings"
	"testing"
)

func TestMistakesAreNamed(t *testing.T) {
	text, err := os.ReadFile("../kind.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, mistake := range []struct{ right, wrong, named string }{
		{"extraPortMappings", "extraPortMapings", "extraPortMapings"},
		{"listenAddress", "listenAdress", "listenAdress"},
		{"hostPort: 30092", "hostPort: first", "first"},
		{"v1alpha4", "v1alpha3", "v1alpha3"},
		{"role: worker", "role: wroker", "wroker"},
		{"role: control-plane", "role: worker", "control-plane"},
	} {
		err := check([]byte(strings.Replace(string(text), mistake.right, mistake.wrong, 1)))
		if err == nil || !strings.Contains(err.Error(), mistake.named) {
			t.Errorf("with %q for %q, got %v", mistake.wrong, mistake.right, err)
		}
	}
}
