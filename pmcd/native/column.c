/* A word is a multiple of an earlier column's, plus a base, plus a residual. The residual's size
 * and top bits are a token, and its lower bits, which are noise, are packed as they are. */
#define _GNU_SOURCE
#include "column.h"

#include <endian.h>
#include <string.h>

enum mode { CONSTANT, ABOVE, AROUND, DELTA };
enum { MODE = 3, REFERS = 4, SCALED = 8, BASED = 16, SHIFTED = 32, NOISY = 64 };
enum { FRACTION = 24, ONE = 1 << FRACTION, SAMPLES = 32, WIDEST = 62 };

struct model {
    enum mode mode;
    uint64_t back;  /* how far to the column it refers to, or 0 */
    uint64_t scale; /* of that column, in units of 1 / ONE */
    uint64_t base;
    uint64_t shift; /* low bits that are zero in every residual */
    uint64_t noise; /* the next bits, which never go into a token */
};

static unsigned width(uint64_t word) { return word ? 64 - (unsigned)__builtin_clzll(word) : 0; }
static uint64_t zigzag(uint64_t word) { return word << 1 ^ -(word >> 63); }
static uint64_t unzigzag(uint64_t word) { return word >> 1 ^ -(word & 1); }
static uint64_t low_bits(uint64_t word, unsigned count) { return word & ~(UINT64_MAX << count); }

static uint64_t scaled(uint64_t word, uint64_t scale)
{
    return (word >> FRACTION) * scale + (low_bits(word, FRACTION) * scale >> FRACTION);
}

/* Choosing a model. Only the size of the code depends on this part. */

struct sample {
    const struct matrix *matrix;
    const uint64_t *column;
    size_t count, stride; /* rows 1, 1 + stride, ..., each with the one before it */
};

static uint64_t unexplained(const struct sample *sample, const struct model *model, size_t row)
{
    const uint64_t *other = sample->column - model->back * sample->matrix->rows;
    return sample->column[row] - (model->back ? scaled(other[row], model->scale) : 0);
}

/* The bits that the sample would vary by, which is how references are compared. */
static unsigned roughness(const struct sample *sample, const struct model *model)
{
    unsigned bits = 0;
    for (size_t i = 0, row = 1; i < sample->count; i++, row += sample->stride) {
        uint64_t change = unexplained(sample, model, row) - unexplained(sample, model, row - 1);
        bits += width(zigzag(change));
    }
    return bits;
}

static uint64_t ratio(const struct sample *sample, size_t back)
{
    const uint64_t *other = sample->column - back * sample->matrix->rows;
    double mine = 0, theirs = 0;
    for (size_t i = 0, row = 1; i < sample->count; i++, row += sample->stride) {
        mine += (double)(int64_t)sample->column[row];
        theirs += (double)(int64_t)other[row];
    }
    return mine > 0 && mine < theirs * 65536 ? (uint64_t)(mine / theirs * ONE + 0.5) : 0;
}

static void try_reference(const struct sample *sample, size_t back, struct model *best,
                          unsigned *least)
{
    for (int turn = 0; turn < 2 && *least; turn++) {
        struct model model = {.back = back, .scale = turn ? ratio(sample, back) : ONE};
        if (!model.scale)
            return;
        unsigned price = (unsigned)((turn ? 64 : 8) * sample->count / sample->matrix->rows);
        unsigned bits = roughness(sample, &model) + price;
        if (bits < *least)
            *best = model, *least = bits;
    }
}

static struct model choose_reference(const struct sample *sample, size_t index, bool thorough)
{
    struct model best = {0};
    unsigned least = roughness(sample, &best);
    size_t period = sample->matrix->period;
    for (size_t kin = 1; kin <= (thorough ? 8 : 1) && kin * period <= index; kin++)
        try_reference(sample, kin * period, &best, &least);
    if (index)
        try_reference(sample, index, &best, &least);
    if (index > 1 && thorough)
        try_reference(sample, 1, &best, &least);
    return best;
}

static uint64_t median(const struct sample *sample, const uint64_t *words)
{
    int64_t sorted[SAMPLES] = {0};
    for (size_t i = 0; i < sample->count; i++) {
        int64_t word = (int64_t)words[1 + i * sample->stride];
        size_t place = i;
        for (; place && sorted[place - 1] > word; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = word;
    }
    return (uint64_t)sorted[sample->count / 2];
}

static void choose_mode(const struct sample *sample, const uint64_t *words, struct model *model)
{
    int64_t lowest = INT64_MAX;
    for (size_t row = 0; row < sample->matrix->rows; row++)
        lowest = (int64_t)words[row] < lowest ? (int64_t)words[row] : lowest;
    uint64_t bases[] = {
        [ABOVE] = (uint64_t)lowest, [AROUND] = median(sample, words), [DELTA] = *words};
    unsigned bits[DELTA + 1] = {0};
    for (size_t i = 0, row = 1; i < sample->count; i++, row += sample->stride) {
        bits[ABOVE] += width(words[row] - bases[ABOVE]);
        bits[AROUND] += width(zigzag(words[row] - bases[AROUND]));
        bits[DELTA] += width(zigzag(words[row] - words[row - 1]));
    }
    model->mode = bits[AROUND] < bits[ABOVE] ? AROUND : ABOVE;
    model->mode = bits[DELTA] < bits[model->mode] ? DELTA : model->mode;
    model->base = bases[model->mode];
}

/* So that quiet and noisy columns use the same few tokens, which one entropy code then suits. */
static uint64_t choose_noise(const struct sample *sample, const uint64_t *residuals)
{
    uint8_t counts[65] = {0};
    for (size_t i = 0; i < sample->count; i++)
        counts[width(residuals[1 + i * sample->stride])]++;
    unsigned bits = 0;
    for (size_t seen = counts[0]; seen <= sample->count / 5; seen += counts[bits])
        bits++;
    return bits < 2 ? 0 : bits - 2;
}

static uint64_t varying_bits(const uint64_t *words, size_t rows)
{
    uint64_t bits = 0;
    for (size_t row = 1; row < rows; row++)
        bits |= words[row] ^ words[0];
    return bits;
}

/* Leaves the column's residuals in the scratch column. */
static struct model fit(const struct matrix *matrix, size_t index, bool thorough)
{
    size_t rows = matrix->rows, most = thorough ? SAMPLES : SAMPLES / 4;
    const uint64_t *column = matrix->words + index * rows;
    if (!varying_bits(column, rows))
        return (struct model){.base = *column};

    size_t count = rows - 1 < most ? rows - 1 : most;
    struct sample sample = {matrix, column, count, (rows - 1) / count};
    struct model model = choose_reference(&sample, index, thorough);
    uint64_t *words = matrix->words + matrix->columns * rows;
    for (size_t row = 0; row < rows; row++)
        words[row] = unexplained(&sample, &model, row);
    uint64_t varying = varying_bits(words, rows);
    model.base = *words;
    if (!varying)
        return model;

    model.shift = (uint64_t)__builtin_ctzll(varying);
    choose_mode(&sample, words, &model);
    uint64_t base = model.base;
    for (size_t row = 0; row < rows; row++) {
        uint64_t word = words[row], rest = (uint64_t)((int64_t)(word - base) >> model.shift);
        words[row] = model.mode == ABOVE ? (word - base) >> model.shift : zigzag(rest);
        base = model.mode == DELTA ? word : base;
    }
    model.noise = choose_noise(&sample, words);
    return model;
}

/* Writing. */

struct writer {
    uint8_t *token, *byte;
    uint64_t pending;
    unsigned filled;
};

static void put_number(struct writer *out, uint64_t number)
{
    for (; number > 127; number >>= 7)
        *out->token++ = (uint8_t)(number | 128);
    *out->token++ = (uint8_t)number;
}

static inline void put_bits(struct writer *out, uint64_t bits, unsigned count)
{
    out->pending |= bits << out->filled;
    out->filled += count;
    if (out->filled >= 64) {
        uint64_t word = htole64(out->pending);
        memcpy(out->byte, &word, sizeof word);
        out->byte += sizeof word;
        out->filled -= 64;
        out->pending = bits >> (count - out->filled);
    }
}

static void put_model(struct writer *out, const struct model *model)
{
    uint64_t fields[] = {model->back, model->back && model->scale != ONE ? model->scale : 0,
                         zigzag(model->base), model->shift, model->noise};
    uint8_t *head = out->token++;
    *head = (uint8_t)model->mode;
    for (unsigned i = 0; i < sizeof fields / sizeof *fields; i++)
        if (fields[i]) {
            *head |= (uint8_t)(REFERS << i);
            put_number(out, fields[i]);
        }
}

static void put_residuals(struct writer *writer, const uint64_t *words, size_t rows, unsigned noise)
{
    struct writer out = *writer; /* a copy stays in registers */
    for (size_t row = 0; row < rows; row++) {
        unsigned extra = width(words[row] >> noise | 3) - 2, count = extra + noise;
        *out.token++ = (uint8_t)(2 * extra + (words[row] >> count));
        put_bits(&out, low_bits(words[row], count), count);
    }
    *writer = out;
}

void matrix_encode(const struct matrix *matrix, uint64_t origin, bool thorough,
                   struct pmc_code *code)
{
    struct writer out = {.token = code->tokens, .byte = code->bits};
    const uint64_t *residuals = matrix->words + matrix->columns * matrix->rows;
    put_number(&out, origin);
    for (size_t index = 0; index < matrix->columns; index++) {
        struct model model = fit(matrix, index, thorough);
        put_model(&out, &model);
        if (model.mode != CONSTANT)
            put_residuals(&out, residuals, matrix->rows, (unsigned)model.noise);
    }
    for (unsigned bit = 0; bit < out.filled; bit += 8)
        *out.byte++ = (uint8_t)(out.pending >> bit);
    code->token_bytes = (size_t)(out.token - code->tokens);
    code->bit_bytes = (size_t)(out.byte - code->bits);
}

/* Reading. Past the end there are only zeros, and the positions give that away afterwards. */

struct reader {
    struct pmc_code code;
    size_t token, bit;
};

static uint8_t get_byte(struct reader *in)
{
    return in->token++ < in->code.token_bytes ? in->code.tokens[in->token - 1] : 0;
}

static uint64_t get_number(struct reader *in)
{
    uint64_t number = 0, byte = 128;
    for (unsigned shift = 0; shift < 64 && byte > 127; shift += 7)
        number |= ((byte = get_byte(in)) & 127) << shift;
    return number;
}

/* At most 56 bits. */
static inline uint64_t peek_bits(const struct pmc_code *code, size_t bit, unsigned count)
{
    uint64_t word = 0;
    if (__builtin_expect(bit / 8 + sizeof word <= code->bit_bytes, 1)) {
        memcpy(&word, code->bits + bit / 8, sizeof word);
        word = le64toh(word);
    } else
        for (size_t byte = code->bit_bytes; byte > bit / 8; byte--)
            word = word << 8 | code->bits[byte - 1];
    return low_bits(word >> bit % 8, count);
}

static bool get_residuals(struct reader *in, uint64_t *words, size_t rows, unsigned noise)
{
    const struct pmc_code code = in->code;
    if (in->token + rows > code.token_bytes)
        return false;
    const uint8_t *tokens = code.tokens + in->token;
    size_t bit = in->bit;
    for (size_t row = 0; row < rows; row++) {
        unsigned token = tokens[row], extra = token / 2 - (token > 1), count = extra + noise;
        uint64_t bits;
        if (__builtin_expect(count <= 56, 1))
            bits = peek_bits(&code, bit, count);
        else if (count <= WIDEST)
            bits = peek_bits(&code, bit, 32) | peek_bits(&code, bit + 32, count - 32) << 32;
        else
            return false;
        words[row] = (uint64_t)(token - 2 * extra) << count | bits;
        bit += count;
    }
    in->token += rows;
    in->bit = bit;
    return true;
}

static bool get_column(struct reader *in, struct matrix *matrix, size_t index)
{
    size_t rows = matrix->rows;
    uint64_t *words = matrix->words + index * rows;
    uint8_t head = get_byte(in);
    uint64_t back = head & REFERS ? get_number(in) : 0;
    uint64_t scale = head & SCALED ? get_number(in) : ONE;
    uint64_t base = head & BASED ? unzigzag(get_number(in)) : 0;
    uint64_t shift = head & SHIFTED ? get_number(in) : 0, noise = head & NOISY ? get_number(in) : 0;
    enum mode mode = head & MODE;
    if (head > 127 || back > index || shift > 63 || noise > WIDEST)
        return false;

    if (mode == CONSTANT)
        for (size_t row = 0; row < rows; row++)
            words[row] = base;
    else if (!get_residuals(in, words, rows, (unsigned)noise))
        return false;
    else if (mode == ABOVE)
        for (size_t row = 0; row < rows; row++)
            words[row] = base + (words[row] << shift);
    else if (mode == AROUND)
        for (size_t row = 0; row < rows; row++)
            words[row] = base + (unzigzag(words[row]) << shift);
    else
        for (size_t row = 0; row < rows; row++)
            words[row] = base += unzigzag(words[row]) << shift;

    const uint64_t *other = words - back * rows;
    for (size_t row = 0; back && row < rows; row++)
        words[row] += scaled(other[row], scale);
    return true;
}

bool matrix_decode(const struct pmc_code *code, struct matrix *matrix, uint64_t *origin)
{
    struct reader in = {.code = *code};
    *origin = get_number(&in);
    for (size_t index = 0; index < matrix->columns; index++)
        if (!get_column(&in, matrix, index))
            return false;
    return in.token == code->token_bytes && (in.bit + 7) / 8 == code->bit_bytes;
}
