#include "inferfuse/tensor_file.h"

#include <gmock/gmock.h>
#include <unistd.h>
#include <zip.h>

#include <fstream>
#include <iterator>

#include "graph/tensors/element.h"
#include "inferfuse/error.h"

namespace inferfuse {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string npy(const std::string& header, const std::string& elements, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + elements;
}

std::string npy_of(const std::string& type, const std::string& shape, const std::string& elements, char version = 1) {
  return npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n", elements, version);
}

class TensorFile : public testing::Test {
 protected:
  TensorFile() { std::filesystem::create_directories(folder); }
  ~TensorFile() override { std::filesystem::remove_all(folder); }

  std::filesystem::path save(const std::string& bytes, const std::string& name = "tensor é.npy") const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  static std::string contents(const std::filesystem::path& file) {
    std::ifstream stream(file, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  Tensor read(const std::string& bytes) const { return read_tensors(save(bytes)).at(0).tensor; }

  std::string npz(const std::vector<std::pair<std::string, std::string>>& members, int method) const {
    zip_t* archive = zip_open((folder / "made.zip").c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, bytes] : members) {
      zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
      zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
    }
    EXPECT_EQ(zip_close(archive), 0);
    return contents(folder / "made.zip");
  }

  static void expect_invalid(const std::filesystem::path& file, const std::string& reason) {
    try {
      read_tensors(file);
      ADD_FAILURE() << "read a file that should fail with: " << reason;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid) << error.what();
      EXPECT_THAT(error.what(), StartsWith(file.string()));
      EXPECT_THAT(error.what(), HasSubstr(reason));
    }
  }

  const std::filesystem::path folder = testing::TempDir() + "inferfuse-tensor-file-" + std::to_string(getpid());
};

TEST_F(TensorFile, ReadsVersionsOneToThree) {
  for (const char version : {1, 2, 3}) {
    const Tensor tensor = read(npy_of("<i2", "(1, 2)", "\1\0\xfe\xff"s, version));
    EXPECT_EQ(tensor.type(), DataType::int16);
    EXPECT_THAT(tensor.shape(), ElementsAre(1, 2));
    EXPECT_THAT(to_integers(tensor), ElementsAre(1, -2));
  }
  expect_invalid(save(npy_of("<i2", "()", "ab", 4)), "version 4.0");
}

TEST_F(TensorFile, ReadsBigEndian) {
  EXPECT_THAT(to_doubles(read(npy_of(">f4", "(2,)", "\x3f\xc0\0\0\xc0\0\0\0"s))), ElementsAre(1.5, -2));
}

TEST_F(TensorFile, ReadsFortranOrder) {
  const Tensor tensor =
      read(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3, 2)}", {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}));
  EXPECT_THAT(tensor.shape(), ElementsAre(2, 3, 2));
  EXPECT_THAT(to_integers(tensor), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
  EXPECT_EQ(read(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 0)}", "")).size(), 0);
}

TEST_F(TensorFile, ReadsHeadersOfOtherWriters) {
  EXPECT_THAT(read(npy(R"({"shape":(1L,2L),"fortran_order":False,"descr":"u1"})", "ab")).shape(), ElementsAre(1, 2));
}

TEST_F(TensorFile, NormalisesBooleans) {
  const Tensor tensor = read(npy_of("|b1", "(3,)", "\0\1\xff"s));
  EXPECT_THAT(tensor.elements<std::uint8_t>(), ElementsAre(0, 1, 1));
}

TEST_F(TensorFile, RefusesBadArrays) {
  expect_invalid(save(npy_of("<f4", "(100000, 100000, 1000)", "abcd")), "is truncated");
  expect_invalid(save(npy_of("<f4", "(4294967296, 4294967296)", "")), "too large");
  expect_invalid(save(npy_of("<f4", "(99999999999999999999,)", "")), "expected a size");
  expect_invalid(save(npy_of("<f4", "(-1,)", "")), "negative");
  expect_invalid(save(npy_of("|u1", "(1,)", "ab")), "is too long");
  expect_invalid(save(npy_of("<c8", "()", "abcdefgh")), "type '<c8'");
  expect_invalid(save(npy_of("", "()", "")), "type ''");
  expect_invalid(save(npy("{'descr': [('a', '<f4')]}", "")), "structured");
  expect_invalid(save(npy("{'descr': '<f4', 'shape': ()}", "abcd")), "'fortran_order' is missing");
  expect_invalid(save("\x93NUMPY\2\0\xff\xff\xff\xff{"s), "too long");
}

TEST_F(TensorFile, RefusesWhatIsNoTensorFile) {
  expect_invalid(folder / "absent.npy", "No such file");
  expect_invalid(folder, "directory");
  expect_invalid(save(""), "is empty");
  expect_invalid(save("1,2,3\n"), "not a NumPy");
  expect_invalid(save(npz({{"archive/data.pkl", "pickle"}}, ZIP_CM_STORE)), "torch.save");
}

TEST_F(TensorFile, RefusesEveryTruncation) {
  const std::string array = npy_of("<i2", "(2,)", "abcd");
  for (const std::string& whole : {array, npz({{"a.npy", array}}, ZIP_CM_DEFLATE)}) {
    for (std::size_t size = 2; size < whole.size(); ++size) expect_invalid(save(whole.substr(0, size)), "truncated");
  }
}

TEST_F(TensorFile, ReadsStoredAndCompressedArchives) {
  const std::string many_ones(100000, '\1');
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const std::string archive =
        npz({{"a/b:0.npy", npy_of("|i1", "()", "\7")}, {"ones.npy", npy_of("|u1", "(100000,)", many_ones)}}, method);
    const std::vector<StoredTensor> tensors = read_tensors(save(archive, "inputs.npz"));
    ASSERT_EQ(tensors.size(), 2);
    EXPECT_EQ(tensors[0].name, "a/b:0");
    EXPECT_THAT(to_integers(tensors[0].tensor), ElementsAre(7));
    EXPECT_EQ(tensors[1].name, "ones");
    EXPECT_EQ(to_integers(tensors[1].tensor), std::vector<std::int64_t>(100000, 1));
  }
}

TEST_F(TensorFile, ChecksAnArchivesChecksums) {
  std::string archive = npz({{"x.npy", npy_of("|u1", "(5,)", "hello")}}, ZIP_CM_STORE);
  archive[archive.find("hello")] = 'j';
  expect_invalid(save(archive), "member 'x.npy': is damaged");
}

TEST_F(TensorFile, DistrustsAnArchivesSizes) {
  std::string archive = npz({{"x.npy", npy_of("|u1", "(2000000000,)", "")}}, ZIP_CM_DEFLATE);
  const std::size_t size_in_directory = archive.find("PK\1\2") + 24;
  archive.replace(size_in_directory, 4, "\xff\xff\xff\x7f");
  expect_invalid(save(archive), "more than the archive can hold");
}

TEST_F(TensorFile, ReadsTensorProto) {
  // dims: 2, data_type: UINT8, name: "x", raw_data: 3, 4.
  const std::string proto = "\x08\x02\x10\x02\x42\x01x\x4a\x02\x03\x04";
  const StoredTensor stored = read_tensors(save(proto, "x.pb")).at(0);
  EXPECT_EQ(stored.name, "x");
  EXPECT_EQ(stored.tensor.type(), DataType::uint8);
  EXPECT_THAT(to_integers(stored.tensor), ElementsAre(3, 4));
  expect_invalid(save(proto.substr(0, proto.size() - 1), "x.pb"), "");
}

TEST_F(TensorFile, WritesWhatNumPyWrites) {
  write_npy(folder / "x.npy", make_tensor(DataType::int16, {2}, {1, -2}));
  EXPECT_EQ(
      contents(folder / "x.npy"),
      npy("{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }" + std::string(60, ' ') + '\n', "\1\0\xfe\xff"s));
}

TEST_F(TensorFile, RoundTripsEveryTypeAndRank) {
  for (int code = 0; code <= static_cast<int>(DataType::float64); ++code) {
    const auto type = static_cast<DataType>(code);
    for (const Tensor& written :
         {make_tensor(type, {}, {1}), make_tensor(type, {2, 1, 2}, {0, 1, 2, 3}), Tensor(type, {3, 0})}) {
      write_npy(folder / "x.npy", written);
      const Tensor tensor = read_tensors(folder / "x.npy").at(0).tensor;
      EXPECT_EQ(tensor.type(), type == DataType::bfloat16 ? DataType::float32 : type);
      EXPECT_EQ(tensor.shape(), written.shape());
      EXPECT_EQ(to_doubles(tensor), to_doubles(written));
    }
  }
}

TEST_F(TensorFile, AFailedWriteKeepsTheOldFileAndLeavesNoOther) {
  const std::filesystem::path file = save("old");
  EXPECT_THROW(write_npy(file, Tensor(DataType::int8, Shape(65, 1))), Error);
  EXPECT_THROW(write_npy(folder / "absent" / "x.npy", Tensor()), Error);
  EXPECT_EQ(contents(file), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace inferfuse
