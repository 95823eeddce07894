// Each number of a square grid becomes the mean of its row's numbers within a radius.
#define RADIUS 4

__kernel void smooth(__global const float *grid, __global float *smoothed, int side) {
    const int column = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    int count = 0;
    for (int near = max(column - RADIUS, 0); near <= min(column + RADIUS, side - 1); near++) {
        sum += grid[row * side + near];
        count++;
    }
    smoothed[row * side + column] = sum / count;
}
