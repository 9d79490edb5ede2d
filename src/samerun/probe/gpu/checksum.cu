// The checksum that checksum.py defines, of many spans of memory in one launch.
typedef unsigned long long u64;

__device__ u64 term(u64 word, u64 position) {
    u64 x = word + (position + 1) * STRIDE;
    x = (x ^ (x >> 30)) * FIRST;
    x = (x ^ (x >> 27)) * SECOND;
    return x ^ (x >> 31);
}

// The table has four rows of `count`: addresses, sizes, each span's first block, and the sums, which start at 0.
extern "C" __global__ void checksum(u64* table, u64 count) {
    const u64* first_block = table + 2 * count;
    u64 span = 0;
    for (u64 past = count; past - span > 1;) {
        u64 middle = (span + past) / 2;
        if (first_block[middle] <= blockIdx.x) span = middle; else past = middle;
    }
    u64 offset = (blockIdx.x - first_block[span]) * BLOCK_BYTES;
    const unsigned char* bytes = (const unsigned char*)table[span] + offset;
    unsigned size = min(table[count + span] - offset, BLOCK_BYTES);

    u64 sum = 0;
    unsigned word = threadIdx.x;
    if ((u64)bytes % 8 == 0) {
#pragma unroll 8
        for (; word < size / 8; word += THREADS) sum += term(((const u64*)bytes)[word], offset / 8 + word);
    }
    // A short last word, or a span that is not aligned.
    for (; word * 8 < size; word += THREADS) {
        u64 value = 0;
        for (unsigned n = 0; n < 8 && word * 8 + n < size; n++) value |= (u64)bytes[word * 8 + n] << 8 * n;
        sum += term(value, offset / 8 + word);
    }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0 && sum) atomicAdd(table + 3 * count + span, sum);
}
