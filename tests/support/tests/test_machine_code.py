import pytest

from tests.support import machine_code

SOURCE = """
extern "C" __global__ void nested(const float4* x, double* out, int n) {
    __shared__ float staged[5000];
    double total = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
        float sum = staged[i];
#pragma unroll 1
        for (int j = 0; j < n; ++j) {
            const float4 v = x[i * n + j];
            sum = fmaf(v.x, v.y, fmaf(v.z, v.w, sum));
        }
        staged[threadIdx.x + i] = sum;
        total += sum;
    }
    *out = total;
}
extern "C" __global__ void straight(float* x) { x[0] /= x[1]; }
"""


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_loops_and_their_instructions_are_found(architecture):
    code = machine_code.of_source(SOURCE, "nested", architecture)
    inner, outer = code.inner_loop("FFMA"), code.inner_loop("DADD")
    assert len(code.loops) == 2
    assert (inner.count("FFMA"), inner.count("LDG.128"), inner.count("LDG.64")) == (2, 1, 0)
    assert (inner.count(*machine_code.FLOAT64), outer.count(*machine_code.FLOAT64)) == (0, 1)
    assert inner.positions < outer.positions
    assert machine_code.of_source(SOURCE, "straight", architecture).loops == ()


def test_occupancy_follows_the_scarcest_resource():
    code = machine_code.of_source(SOURCE, "nested", "sm_75")
    assert code.shared_bytes == 20_000
    assert code.resident_blocks(128) == 3
    assert code.resident_blocks(128, dynamic_shared_bytes=20_000) == 1
    assert code.occupancy(512) == 1
